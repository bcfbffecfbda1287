"""Estimates the wall time that a domain's surrogate has saved a rank, or cost it."""

import numpy as np

from ams.data.stats import Stats

# The ridge penalty, as a share of the calls. It pulls the fit towards a cost in proportion to the
# rows.
_RIDGE = 1e-3
_MIN_NO_MODEL_ROWS = 100


def physics_alone_seconds(stats: Stats) -> float:
    """Estimate the calls' time without a surrogate, summed over all ranks and threads.

    A small batch costs more per row than a large one, and misses are often the costlier rows. So
    the physics' time in a call is fitted as `fixed + per_miss * misses + per_audit * audits`, by
    ridge regression. Audits are a fair sample of the accepted rows, so each answer has saved
    `per_audit`.

    Where answers feed back, their small errors can make an integrator's next step costlier than it
    would have been. So an answer's saving is capped at the cost of a row in calls without a model.
    """
    fixed, per_answer = 0.0, stats.seconds_per_row
    if stats.timing_sums and stats.timing_sums[2]:
        n, m, a, mm, ma, aa, t, tm, ta = stats.timing_sums
        gram, prior = np.array([[n, m, a], [m, mm, ma], [a, ma, aa]]), [0, *[t / (m + a)] * 2]
        ridge = _RIDGE * (np.diag(gram) + 1)
        fit = np.linalg.solve(gram + np.diag(ridge), [t, tm, ta] + ridge * prior)
        fixed, per_answer = np.maximum(fit[[0, 2]], 0).tolist()
        if (no_model_rows := stats.physics_rows - m - a) >= _MIN_NO_MODEL_ROWS:
            per_answer = min(per_answer, max(0.0, stats.physics_seconds - t) / no_model_rows)
    avoided = per_answer * stats.surrogate_rows + fixed * stats.calls_without_physics
    return stats.physics_seconds + avoided


def saved_seconds(stats: Stats, concurrent: float, overhead: float) -> float:
    """The wall time saved by one of `concurrent` processes, less the launcher's `overhead`."""
    workers = concurrent * max(1, stats.concurrency)
    return (physics_alone_seconds(stats) - stats.total_seconds) / workers - overhead


def saving_text(stats: Stats, concurrent: float, overhead: float) -> str:
    if not stats.physics_rows:
        return "unknown, since the physics never ran"
    workers, saved = (
        concurrent * max(1, stats.concurrency),
        saved_seconds(stats, concurrent, overhead),
    )
    calls, alone = (x / workers for x in (stats.total_seconds, physics_alone_seconds(stats)))
    words = _time(saved) if saved > 0 else f"none, but a loss of {_time(-saved)}"
    words += (
        f" (an estimate of wall time for a rank: its calls took {_time(calls)}, and the physics "
        f"alone would take {_time(alone)}"
    )
    return words + f"; starting and stopping AMS took {_time(overhead)}" * (overhead > 0) + ")"


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
