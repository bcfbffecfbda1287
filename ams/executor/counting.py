"""Adds a finished call to an executor's counts."""

from ams.domain.rows import Reason
from ams.domain.stats import Stats
from ams.executor.pipeline import EvalContext


def count_call(stats: Stats, call: EvalContext, seconds: float, *, bypassed: bool) -> None:
    rows = call.layout.rows
    stats.calls += 1
    stats.rows += rows
    stats.physics_seconds += call.physics_seconds
    stats.total_seconds += seconds
    if call.serving is None:
        stats.physics_rows += rows
        if bypassed:
            stats.bypassed += rows
        else:
            stats.no_model += rows
        return

    version = call.serving.offer.version
    if version not in stats.models:
        stats.models.append(version)
    if call.misses:
        reasons = call.layout.place.tally(call.verdicts)
        stats.not_finite += reasons[Reason.NOT_FINITE]
        stats.novel += reasons[Reason.NOVEL]
        stats.uncertain += reasons[Reason.UNCERTAIN]
    stats.audits += call.audits
    stats.violations += call.violations
    unchecked = rows - call.misses - call.audits
    if call.failed:  # none of this call's predictions was given out
        stats.physics_rows += rows
        stats.recomputed += unchecked
        if version not in stats.withdrawn:
            stats.withdrawn.append(version)
        return

    stats.physics_rows += rows - unchecked
    stats.surrogate_rows += unchecked
    if call.rate:
        weight = 1 / call.rate
        stats.max_weight = max(stats.max_weight, weight)
        stats.violation_weight += call.violations * weight
        stats.violation_weight_squares += call.violations * weight * weight
