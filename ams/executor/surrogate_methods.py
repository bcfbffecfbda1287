"""The methods that `ams.surrogate` gives a function."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from ams.arrays import Array
from ams.data.stats import Stats
from ams.errors import InputError
from ams.executor.arguments import Arguments
from ams.executor.cells import with_vectors
from ams.executor.jacobian import differentiate
from ams.executor.output_spec import result_columns
from ams.executor.routine import Routine
from ams.executor.rows_last import RowsLast
from ams.executor.wrapped import WrappedFunction

if TYPE_CHECKING:
    from ams.executor.pretraining import Pretraining


class SurrogateMethods:
    """What a function that `ams.surrogate` has wrapped offers beside its call.

    `__wrapped__` is the plain function.
    """

    def __init__(self, wrapped: WrappedFunction, row_dims: int) -> None:
        self._wrapped, self._row_dims = wrapped, row_dims
        self._routine = Routine(wrapped, row_dims)
        self._rows_last = wrapped.function if isinstance(wrapped.function, RowsLast) else None

    def __call__(self, args: Any, kwargs: Any) -> Any:
        """One call of the wrapped function."""
        if not self._rows_last:
            return self._routine.call(args, kwargs)
        result = self._routine.call(*self._rows_last.to_rows_first(args, kwargs))
        return self._rows_last.to_rows_last(result)

    def stats(self) -> Stats:
        """What has happened to the function's rows, in this process."""
        return self._wrapped.stats()

    def hold(self) -> AbstractContextManager[None]:
        """Keep one model and one threshold within a `with` block, unless audits fail."""
        return self._wrapped.open().hold()

    def jacobian(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Array]:
        """Call the function with smooth answers, and return them with their derivatives.

        The derivatives are `[rows, outputs, inputs]`, or `[outputs, inputs]` for one cell. The
        inputs are the columns of the arrays and the numbers, in the order of the signature. An
        array of integers gets zeros.
        """
        wrapped, rows_last = self._wrapped, self._rows_last
        if rows_last:
            args, kwargs = rows_last.to_rows_first(args, kwargs)
        arguments = (
            Arguments(wrapped.signature, args, kwargs)
            if self._row_dims
            else with_vectors(wrapped, args, kwargs)
        )
        if not arguments.names or any(type(x) is not np.ndarray for x in arguments.given):
            raise InputError(f"{wrapped.config.domain}: jacobian needs NumPy arrays or numbers")
        grid = arguments.given[0].shape[: self._row_dims] if arguments.arrays else ()
        fields = [
            x if name in arguments.arrays else np.array(x, float)
            for name, x in zip(arguments.names, arguments.inputs, strict=True)
        ]

        def call(*args: Any, **kwargs: Any) -> Any:
            return self._routine.call(args, kwargs)

        def evaluate(index: int, moved: Array) -> Array:
            name = arguments.names[index]
            try:
                result = arguments.call_with(call, {name: moved if moved.ndim else float(moved)})
            except (TypeError, IndexError):
                if not isinstance(arguments.inputs[index], int | np.integer):
                    raise
                return columns  # it is a count or an index, and gets zeros
            return result_columns(result, grid)

        runner = wrapped.open()
        with runner.hold(smooth=True):
            values = call(*args, **kwargs)
            columns, changes = result_columns(values, grid), runner.core.gate_changes
            derivatives = differentiate(runner, evaluate, fields, grid, columns.shape[-1])
            if changes != runner.core.gate_changes:
                values = call(*args, **kwargs)
        return rows_last.to_rows_last(values) if rows_last else values, derivatives

    def pretrain(self, /, *args: Any, time_limit: float = 600, **kwargs: Any) -> "Pretraining":
        """Learn the function over stated ranges, and return once a model serves them.

        Give each input as `(low, high)`, with arrays at both ends for a field of several columns,
        and any other argument as in a call. Inputs on which the function raises are left out and
        counted. If no run is learning, it starts a session that lasts as long as the process.

        Args:
            time_limit: The seconds after which it returns with what it has.
        """
        from ams.executor.pretraining import pretrain

        return pretrain(self._wrapped, args, kwargs, time_limit, cells=not self._row_dims)
