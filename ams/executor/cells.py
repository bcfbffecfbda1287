"""Runs a function of one cell, whose arguments are numbers or that cell's vectors, as one row."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.data.schema import Field, Schema
from ams.errors import InputError
from ams.executor.arguments import Arguments
from ams.executor.cell_result import CellResult
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.output_spec import NotRebuildable
from ams.executor.runner import Runner
from ams.executor.wrapped import TRACED, WrappedFunction

_PLAIN_NUMBERS = frozenset((float, int, np.float64))


class _Unlearnable(Exception):
    """The function has run, and has done something that a surrogate could not."""


class CellRoutine:
    """The calls of a wrapped function that are one cell each.

    Args:
        wrapped: The function.
        implied: Whether that is only inferred from arguments that hold no array.
    """

    def __init__(self, wrapped: WrappedFunction, *, implied: bool) -> None:
        self._wrapped, self._implied = wrapped, implied
        self.schema: Schema | None = None
        self._result: CellResult | None = None
        self._given_up = False
        self._bound: object = None  # the core that has been told of the schema
        # For calls with so many numbers and nothing else: the defaults that follow them.
        self._quick_count = -1
        self._defaults: tuple[float, ...] = ()

    def takes_quickly(self, args: Any, kwargs: Any) -> bool:
        """Whether `answer_numbers` can take the call."""
        return (
            len(args) == self._quick_count
            and not kwargs
            and _PLAIN_NUMBERS.issuperset(map(type, args))
            and math.inf not in map(abs, args)
        )

    def answer_numbers(self, args: Any) -> Any:
        row = np.array(args + self._defaults, float)
        ins = [row[i : i + 1] for i in range(len(row))]
        return self._answer(partial(self._wrapped.function, *args), ins)

    def call(self, arguments: Arguments, args: Any, kwargs: Any) -> Any:
        """Answer one call, with all checks."""
        wrapped = self._wrapped
        compute = partial(wrapped.function, *args, **kwargs)
        if not self._implied:
            arguments = with_vectors(wrapped, args, kwargs)
        if obstacle := self._obstacle(arguments):
            wrapped.guard.warn(obstacle)
        if obstacle or self._given_up or not wrapped.admits(arguments, ()):
            return wrapped.bypass(compute, self._rows_in(arguments))

        ins = [np.array(value, float)[None] for value in arguments.inputs]
        watched = partial(self._compute, compute, arguments, ins)
        if not (self.schema and self._result):
            return self._first_call(watched, arguments, ins)
        if [x.shape[1:] for x in ins] != [field.shape for field in self.schema.ins]:
            wrapped.guard.warn("the arguments have other shapes than in the first call")
            return wrapped.bypass(compute, 1)
        numbers = args and not kwargs and _PLAIN_NUMBERS.issuperset(map(type, args))
        if numbers and not arguments.arrays and math.inf not in map(abs, args):
            self._defaults = tuple(map(float, arguments.inputs[len(args) :]))
            self._quick_count = len(args)
        return self._answer(watched, ins)

    def _rows_in(self, arguments: Arguments) -> int:
        """Arrays with masks or labels are no fields, but a call with them has their rows."""
        for value in arguments.others.values() if self._implied else ():
            match getattr(value, "shape", None):
                case (int(rows), *_):
                    return rows
        return 1

    def _obstacle(self, arguments: Arguments) -> str:
        if arguments.traced:
            return TRACED
        others = arguments.others.values()
        if not arguments.names or (self._implied and any(hasattr(x, "shape") for x in others)):
            return "no argument is a plain array of rows, and not all inputs are plain numbers"
        if any(type(x) is not np.ndarray or x.dtype.kind == "c" for x in arguments.given):
            return "a cell's vectors must be real NumPy arrays or lists"
        return ""

    def _compute(self, compute: Callable[[], Any], arguments: Arguments, ins: list[Array]) -> Any:
        """Call the function, and check that it leaves its arguments alone."""
        result = compute()
        self._wrapped.note_bookkeeping(arguments)
        for name, value, before in zip(arguments.names, arguments.inputs, ins, strict=True):
            if name in arguments.arrays and not np.array_equal(value, before[0], equal_nan=True):
                raise _Unlearnable(
                    f"the function writes into {name} (ams.Executor takes inouts)", result
                )
        return result

    def _first_call(
        self, compute: Callable[[], Any], arguments: Arguments, ins: list[Array]
    ) -> Any:
        """The function answers, which shows what it returns."""
        began = time.perf_counter_ns()
        try:
            result = compute()
        except _Unlearnable as error:
            return self._give_up(*error.args)
        spent = time.perf_counter_ns() - began
        try:
            described, values = CellResult.of(result)
            sized = any(isinstance(x, list | tuple) for x in arguments.others.values())
            if (
                self._implied
                and sized
                and (described.container is list or described.width > len(described.fields))
            ):
                raise NotRebuildable(
                    "no argument is an array of rows (row_dims=0 takes one cell's vectors)"
                )
            fields = tuple(
                Field(name, x.shape[1:], "float64")
                for name, x in zip(arguments.names, ins, strict=True)
            )
            schema = Schema(fields, (), described.fields, self._wrapped.digest)
            runner = self._wrapped.runner_for(schema)
            known = runner.stored_schema or self._wrapped.schema
            if known and (difference := schema.difference(known)):
                raise NotRebuildable(f"{difference} as in the domain's other calls")
        except (NotRebuildable, InputError) as error:
            return self._give_up(str(error), result)
        runner.bind(schema)
        self.schema, self._result = schema, described
        if self._wrapped.config.smooth or runner.core.has_shipped_model:
            return self._answer(lambda: result, ins)  # as every later call would be
        outs = _fields_of(np.empty(described.width), described)
        self._run(runner, lambda _, __, packed: _write(packed, values), ins, outs, spent)
        return result

    def _answer(self, compute: Callable[[], Any], ins: list[Array]) -> Any:
        runner, described = self._wrapped.open(), self._result
        assert described
        if runner.core.in_debt:
            began = time.perf_counter_ns()
            result = compute()
            runner.core.count_direct_call(1, time.perf_counter_ns() - began, True)
            return result
        computed: list[Any] = []

        def physics(_: list[Array], __: list[Array], packed: list[Array]) -> None:
            result = compute()
            try:
                found, values = CellResult.of(result)
            except NotRebuildable as error:
                raise _Unlearnable(str(error), result) from None
            if not found.same_shape(described):
                raise _Unlearnable("the result has another form than in the first call", result)
            computed[:] = result, values
            _write(packed, values)

        row = np.empty(described.width)
        outs = _fields_of(row, described)
        try:
            if not runner.core.execute(physics, ins, (), outs):
                self._run(runner, physics, ins, outs, None)
        except _Unlearnable as error:
            return self._give_up(*error.args)
        answer = row.tolist()
        if computed and np.array_equal(answer, np.array(computed[1], float), equal_nan=True):
            return computed[0]
        return described.rebuild(answer)

    def _run(
        self, runner: Runner, physics: Any, ins: list[Array], outs: list[Array], spent: int | None
    ) -> None:
        """For a runner that has no fields yet, or whose array operations are in Python."""
        assert self.schema
        if runner.core is not self._bound:
            runner.bind(self.schema)
            self._bound = runner.core
        layout = LayoutTransform(TensorBundle(ins, [], outs), 1)
        runner.run(physics, layout, self.schema.context, spent)

    def _give_up(self, reason: str, result: Any) -> Any:
        self._given_up, self._quick_count = True, -1
        self._wrapped.guard.warn(reason)
        return self._wrapped.bypass(lambda: result, 1)


def with_vectors(wrapped: WrappedFunction, args: Any, kwargs: Any) -> Arguments:
    """The arguments of one cell, with each list of numbers as an array."""

    def vector(value: Any) -> Any:
        numbers = type(value) is list and value and _PLAIN_NUMBERS.issuperset(map(type, value))
        return np.array(value, float) if numbers else value

    return Arguments(
        wrapped.signature, map(vector, args), {key: vector(x) for key, x in kwargs.items()}
    )


def _fields_of(row: Array, described: CellResult) -> list[Array]:
    """Views of a row's values, one for each item of the result."""
    fields, start = [], 0
    for field in described.fields:
        stop = start + field.width
        fields.append(row[start:stop].reshape(1, *field.shape) if field.shape else row[start:stop])
        start = stop
    return fields


def _write(fields: list[Array], values: list[float]) -> None:
    start = 0
    for field in fields:
        field.flat[:], start = values[start : start + field.size], start + field.size
