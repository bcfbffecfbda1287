"""`ams.surrogate`, for physics that returns its results."""

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from ams.data.tolerance import DEFAULT_RISK, Bound
from ams.errors import InputError
from ams.executor.config import Correction, ExecutorConfig, GivenModel
from ams.executor.layout import check_row_dims
from ams.executor.rows_last import RowsLast
from ams.executor.surrogate_methods import SurrogateMethods
from ams.executor.wrapped import WrappedFunction

P = ParamSpec("P")
R = TypeVar("R")


def surrogate(
    domain: str,
    rtol: Bound | None = None,
    atol: Bound = 0.0,
    risk: float = DEFAULT_RISK,
    *,
    model: GivenModel | None = None,
    threshold: float | None = None,
    row_dims: int = 1,
    rows_last: bool = False,
    correct: Correction | None = None,
    output_names: Sequence[str] | None = None,
    smooth: bool = False,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a surrogate answer for a pure function of rows.

    The function takes arrays whose first axis is the row, or the numbers of one cell, and returns
    one result or a tuple. Numbers beside arrays become inputs too. Other arguments pass through,
    and while they differ from those of the first call the physics answers. The wrapped function
    also has `stats`, `hold`, `jacobian` and `pretrain`.

    Args:
        domain: The routine's name. Rows and models are stored under it.
        rtol: The relative tolerance: one number, or one for each output field or column. An answer
            is within tolerance if each `|answer - exact| <= atol + rtol * |exact|`.
        atol: The absolute tolerance, likewise.
        risk: The share of the surrogate's answers that may miss the tolerance.
        model: A model to use instead of learnt ones: a file, or a torch module that returns
            `(prediction, uncertainty)`.
        threshold: The score below which that model's answers are accepted, if it has none itself.
        row_dims: The number of leading axes that index the rows. With 0, a call is one cell
            whose arguments may be vectors.
        rows_last: Whether the rows are on the last axes, as in `[species, cells]`.
        correct: `correct(inputs, outputs)` may change the surrogate's answers in place, to restore
            invariants.
        output_names: A name for each output field or column, for summaries and reports.
        smooth: Makes the answers a repeatable, continuous function in float64, as implicit solvers
            need it.
    """
    if callable(domain):
        raise InputError('the decorator needs a domain: write @ams.surrogate("name", rtol=...)')
    config = ExecutorConfig.of(
        domain, rtol, atol, risk, model, threshold, True, correct, output_names, smooth
    )
    axes = check_row_dims(row_dims, least=0)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        physics = RowsLast(function, axes) if rows_last and axes else function
        wrapped = WrappedFunction(physics, config)
        methods, plain_rows = SurrogateMethods(wrapped, axes), axes == 1 and not rows_last

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            # Physics that is too cheap for a model would feel every further line of Python.
            if plain_rows and (runner := wrapped.runner) and runner.core.in_debt:
                result: R = runner.core.call_directly(function, args, kwargs)
                if result is not NotImplemented:
                    return result
            answer: R = methods(args, kwargs)
            return answer

        for name in ("stats", "hold", "jacobian", "pretrain"):
            vars(wrapper)[name] = getattr(methods, name)
        return wrapper

    return decorate
