"""What the benchmarks of single calls share."""

import statistics
import time
from collections.abc import Callable, Iterable

from ams.core import binding


def never_skip_the_model() -> None:
    """Switch the overhead control off, which would stop asking a model for physics this cheap."""
    make = binding.Executor
    binding.Executor = lambda *config: make(*config[:-2], False, config[-1])


def seconds_per_call(call: Callable[[], object], seconds: float = 0.03) -> float:
    """The mean over about this long, after a call to warm up."""
    call()
    calls, count, began = 0, 1, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        for _ in range(count):
            call()
        calls += count
        count = calls // 4 + 1
    return elapsed / calls


def spread(values: Iterable[float], unit: str = "x", digits: int = 2) -> str:
    """The median, the least and the most."""
    ordered = sorted(values)
    low, middle, high = (
        f"{x:.{digits}f}" for x in (ordered[0], statistics.median(ordered), ordered[-1])
    )
    return f"{middle}{unit} ({low} to {high})"
