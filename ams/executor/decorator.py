"""`ams.surrogate`, for physics that returns its results."""

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from ams.data.tolerance import DEFAULT_RISK, Bound
from ams.errors import InputError
from ams.executor.config import Correction, ExecutorConfig, GivenModel
from ams.executor.layout import check_row_dims
from ams.executor.routine import Routine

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
    correct: Correction | None = None,
    output_names: Sequence[str] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a surrogate answer for a pure function of rows. The arguments are `Executor`'s.

    The function takes arrays whose first axis is the row, and returns one array or a tuple.
    Numbers among its arguments become inputs too. Other arguments pass through, and while they
    differ from those of the first call the physics answers. `function.stats()` gives the counts.
    """
    if callable(domain):
        raise InputError('the decorator needs a domain: write @ams.surrogate("name", rtol=...)')
    config = ExecutorConfig.of(
        domain, rtol, atol, risk, model, threshold, True, correct, output_names
    )
    axes = check_row_dims(row_dims)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        routine = Routine(function, config, axes)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = routine.call(args, kwargs)
            return result

        vars(wrapper)["stats"] = routine.stats
        return wrapper

    return decorate
