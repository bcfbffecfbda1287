"""Adds a finished call to an executor's counts."""

from ams.domain.evidence import penalties
from ams.domain.rows import Reason
from ams.domain.stats import Stats
from ams.executor.pipeline import EvalContext


def count_call(
    stats: Stats, call: EvalContext, seconds: float, *, bypassed: bool, cheap: bool
) -> int:
    """Return the number of rows that the physics computed."""
    rows = call.layout.rows
    stats.calls += 1
    stats.rows += rows
    stats.physics_seconds += call.physics_seconds
    stats.total_seconds += seconds
    if call.serving is None:
        stats.physics_rows += rows
        if bypassed:
            stats.bypassed += rows
        elif cheap:
            stats.too_cheap += rows
        else:
            stats.no_model += rows
        return rows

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
    if call.audits:
        stats.add_checks(
            str(call.serving.offer.sequence), (call.audits, call.violations, call.failed)
        )
    if call.rate:
        stats.max_weight = max(stats.max_weight, 1 / call.rate)
    if call.telling:
        stats.add_penalties(penalties(call.telling, call.rate))
    unchecked = rows - call.misses - call.audits
    if call.failed:  # none of this call's predictions was given out
        stats.physics_rows += rows
        stats.recomputed += unchecked
        if version not in stats.withdrawn:
            stats.withdrawn.append(version)
        return rows

    stats.physics_rows += rows - unchecked
    stats.surrogate_rows += unchecked
    if call.violations:
        stats.violation_weight += call.violations / call.rate
    return rows - unchecked
