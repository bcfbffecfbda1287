"""Adds finished calls to an executor's counts."""

import numpy as np

from ams.arrays import Array
from ams.domain.audit_errors import AuditedRows
from ams.domain.evidence import penalties
from ams.domain.rows import Reason
from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance
from ams.executor.pipeline import Outcome
from ams.floats import quiet_floats

_NOT_FINITE, _NOVEL, _UNCERTAIN = map(int, (Reason.NOT_FINITE, Reason.NOVEL, Reason.UNCERTAIN))
# Summing up errors takes longer than a small call, so they wait for up to this long.
_SETTLE_SECONDS = 0.02


class Counter:
    """Counts an executor's rows by outcome. Not thread-safe: the caller holds its lock."""

    def __init__(self, stats: Stats) -> None:
        self.stats = stats
        # Of each call that waits: its audits, and how many answers each of them stands for.
        self._audited: list[tuple[Array, float]] = []
        self._tolerance: Tolerance | None = None
        self._due = 0.0

    def count(self, call: Outcome, began: float, ended: float) -> int:
        """Count a call that had a model. Return the number of rows that the physics computed."""
        assert call.serving
        stats, rows, offer = self.stats, call.rows, call.serving.offer
        stats.calls += 1
        stats.rows += rows
        stats.total_seconds += ended - began
        stats.predict_seconds += call.predict_seconds
        if offer.version not in stats.models:
            stats.models.append(offer.version)
        if call.rate and stats.max_weight * call.rate < 1:
            stats.max_weight = 1 / call.rate
        if call.audited is not None and (audits := call.serving.audits):
            self._audited.append((call.audited, 0 if call.failed else 1 / call.rate - 1))
            self._tolerance, stats.risk = audits.tolerance, audits.tolerance.risk
        if self._audited and (ended > self._due or call.failed):
            self.settle()
            self._due = ended + _SETTLE_SECONDS
        stats.physics_seconds += call.physics_seconds
        if not (call.misses or call.audits):
            stats.surrogate_rows += rows
            stats.calls_without_physics += 1
            return 0

        if call.misses:
            stats.not_finite += call.reasons[_NOT_FINITE]
            stats.novel += call.reasons[_NOVEL]
            stats.uncertain += call.reasons[_UNCERTAIN]
        if call.audits:
            stats.audits += call.audits
            stats.violations += call.violations
            withdrawn = call.failed and offer.withdrawn
            stats.add_checks(str(offer.sequence), (call.audits, call.violations, withdrawn))
        if call.counted:
            stats.add_penalties(penalties(call.counted, call.rate))
        unchecked = rows - call.misses - call.audits
        if call.failed:  # none of this call's predictions was given out
            stats.physics_rows += rows
            stats.recomputed += unchecked
            if offer.withdrawn and offer.version not in stats.withdrawn:
                stats.withdrawn.append(offer.version)
            return rows

        stats.physics_rows += rows - unchecked
        stats.surrogate_rows += unchecked
        stats.add_timing(call.misses, call.audits, call.physics_seconds)
        if call.violations:
            stats.violation_weight += call.violations * (1 / call.rate - 1)
        return rows - unchecked

    def count_plain(self, rows: int, seconds: float, physics_seconds: float, reason: str) -> None:
        """Count a call that the physics answered whole. `reason` is a field of `Stats`."""
        stats = self.stats
        stats.calls += 1
        stats.rows += rows
        stats.physics_rows += rows
        stats.physics_seconds += physics_seconds
        stats.total_seconds += seconds
        setattr(stats, reason, getattr(stats, reason) + rows)

    def settle(self) -> None:
        """Bring the errors of the audits up to date."""
        if not (self._audited and self._tolerance):
            return
        (tables, weights), self._audited = zip(*self._audited, strict=True), []
        table, n_out = np.concatenate(tables), len(self._tolerance.rtol)
        rows = AuditedRows(table[:, : -2 * n_out], table[:, -2 * n_out : -n_out], table[:, -n_out:])
        with quiet_floats():
            errors = self._tolerance.judge(rows.answers, rows.physics)[0]
            self.stats.add_audits(rows, errors, np.repeat(weights, list(map(len, tables))))
