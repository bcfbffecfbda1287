"""What happened to the rows of a domain."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ams.domain.audit_errors import AuditedRows, WorstAudit, bias_sums, worse_audit

_CHECKS_KEPT = 4
_VERSIONS_KEPT = 256  # in a sum of counts

# Why rows went to the physics: the counts that add up to `physics_rows`.
MISSES = (
    *("no_model", "novel", "uncertain", "not_finite", "audits"),
    *("recomputed", "bypassed", "too_cheap", "passed_over"),
)

# The upper edges, inclusive, of the bins of |error| / tolerance. One more bin takes what is above
# them all, or not a number.
ERROR_EDGES = (0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 100.0)
ERROR_BINS = len(ERROR_EDGES) + 1
ERROR_COLUMNS = 32  # of wider outputs, the last of these counts the worst of all that remain
_EDGES = np.array(ERROR_EDGES)
TIMING_SUMS = 9
# Lists that are added element by element, and values of which the largest counts.
SUMMED_LISTS = ("penalties", "bias_sums", "bias_variances", "magnitude_sums", "timing_sums")
_MAXIMA = ("max_weight", "risk", "concurrency", "worst_audit")
_FIRST_BINS = np.arange(ERROR_COLUMNS) * ERROR_BINS


@dataclass(slots=True)
class Stats:
    """Counts since an executor was made. `stats["rows"]` is the same as `stats.rows`."""

    calls: int = 0
    rows: int = 0
    surrogate_rows: int = 0
    physics_rows: int = 0

    # Why rows went to the physics. With `audits`, these add up to `physics_rows`.
    no_model: int = 0
    not_finite: int = 0
    novel: int = 0
    uncertain: int = 0
    recomputed: int = 0  # after a failed audit
    bypassed: int = 0  # the arguments beside the fields had changed
    too_cheap: int = 0  # the physics is quicker than a network
    passed_over: int = 0  # a model, or collecting for one, was costing more than it gave

    audits: int = 0
    violations: int = 0
    # An audit at rate p stands for (1 - p) / p answers. These are the sum of those weights over the
    # violations, and 1 / p at the lowest rate.
    violation_weight: float = 0.0
    max_weight: float = 0.0
    risk: float = 0.0  # that the audits were made for
    penalties: list[float] = field(default_factory=list)  # as `ams.domain.evidence` sums them
    # The audits, violations and failures of the latest publications, by their sequence numbers.
    checks: dict[str, tuple[int, ...]] = field(default_factory=dict)
    errors: list[list[int]] = field(default_factory=list)  # audits by output column and error bin
    worst_audit: WorstAudit | None = None
    # For each output column, as `bias_sums` gives them.
    bias_sums: list[float] = field(default_factory=list)
    bias_variances: list[float] = field(default_factory=list)
    magnitude_sums: list[float] = field(default_factory=list)

    sampled_out: int = 0  # rows left out to keep within the collection budget
    dropped: int = 0  # rows that could not be handed to the transport
    physics_seconds: float = 0.0
    predict_seconds: float = 0.0  # the network and its gate
    collect_seconds: float = 0.0
    total_seconds: float = 0.0
    # For a regression of the physics' time t on a call's misses m and audits a, the sums of
    # 1, m, a, m m, m a, a a, t, t m and t a.
    timing_sums: list[float] = field(default_factory=list)
    calls_without_physics: int = 0
    concurrency: int = 0  # the most calls that a process has had under way at once
    # In the background thread, and so not part of `total_seconds`.
    send_seconds: float = 0.0
    load_seconds: float = 0.0  # of models
    models: list[int] = field(default_factory=list)  # versions used; 0 is a model given by path
    withdrawn: list[int] = field(default_factory=list)

    def __getitem__(self, name: str) -> object:
        return {item.name: getattr(self, item.name) for item in fields(self)}[name]

    @property
    def share(self) -> float:
        """The part of the rows that the surrogate answered."""
        return self.surrogate_rows / self.rows if self.rows else 0.0

    @property
    def seconds_per_row(self) -> float:
        """What the physics has cost."""
        return self.physics_seconds / self.physics_rows if self.physics_rows else 0.0

    # These make a new container, since the link's thread may be reading the old one.
    def add_penalties(self, penalties: Sequence[float]) -> None:
        self.penalties = _added(self.penalties, penalties)

    def add_timing(self, m: int, a: int, t: float) -> None:
        """Count a call whose `m` misses and `a` audits took the physics `t` seconds."""
        terms = (1, m, a, m * m, m * a, a * a, t, t * m, t * a)
        self.timing_sums = list(map(add, self.timing_sums or [0] * TIMING_SUMS, terms))

    def add_audits(self, rows: AuditedRows, errors: NDArray[Any], weights: NDArray[Any]) -> None:
        """Count audits with these `errors` in tolerances. Each stands for `weights` answers."""
        self.add_errors(errors)
        self.worst_audit = worse_audit(self.worst_audit, rows, errors)
        totals = self.bias_sums, self.bias_variances, self.magnitude_sums
        sums = map(_added, totals, bias_sums(rows, weights))
        self.bias_sums, self.bias_variances, self.magnitude_sums = sums

    def add_checks(self, sequence: str, counts: Sequence[int]) -> None:
        summed = tuple(
            a + b for a, b in zip(self.checks.get(sequence, (0, 0, 0)), counts, strict=True)
        )
        self.checks = self.checks | {sequence: summed}
        if len(self.checks) > _CHECKS_KEPT:
            self.checks = {key: self.checks[key] for key in sorted(self.checks)[1:]}

    def add_errors(self, ratios: NDArray[np.floating[Any]]) -> None:
        """Count audits, given as `[audits, outputs]` of |error| / tolerance."""
        bins = _EDGES.searchsorted(ratios)
        if bins.shape[1] > ERROR_COLUMNS:
            bins[:, ERROR_COLUMNS - 1] = bins[:, ERROR_COLUMNS - 1 :].max(axis=1)
            bins = bins[:, :ERROR_COLUMNS]
        columns = bins.shape[1]
        counts = np.bincount((bins + _FIRST_BINS[:columns]).ravel(), minlength=columns * ERROR_BINS)
        self._add_error_counts(counts.reshape(columns, ERROR_BINS).tolist())

    def _add_error_counts(self, counts: list[list[int]]) -> None:
        pairs = zip_longest(self.errors, counts, fillvalue=[0] * ERROR_BINS)
        self.errors = [list(map(add, ours, theirs)) for ours, theirs in pairs]

    def merge(self, other: "Stats") -> None:
        """Add the counts of `other` to these."""
        for item in fields(self):
            ours, theirs = getattr(self, item.name), getattr(other, item.name)
            if item.name in SUMMED_LISTS:
                setattr(self, item.name, _added(ours, theirs))
            elif item.name == "worst_audit":
                self.worst_audit = (
                    theirs if theirs and not (ours and ours[0] >= theirs[0]) else ours
                )
            elif item.name == "errors":
                self._add_error_counts(theirs)
            elif item.name == "checks":
                for sequence, counts in theirs.items():
                    self.add_checks(sequence, counts)
            elif isinstance(ours, list):
                setattr(self, item.name, sorted({*ours, *theirs})[-_VERSIONS_KEPT:])
            elif item.name in _MAXIMA:
                setattr(self, item.name, max(ours, theirs))
            else:
                setattr(self, item.name, ours + theirs)

    def since(self, earlier: "Stats") -> "Stats":
        """What to merge into `earlier` to get these counts."""
        gain = Stats()
        for item in fields(self):
            ours, theirs = getattr(self, item.name), getattr(earlier, item.name)
            if item.name in ("models", "withdrawn"):
                ours = sorted({*ours} - {*theirs})
            elif item.name == "bias_sums":  # which can fall
                ours = _added(ours, [-value for value in theirs])
            elif item.name not in _MAXIMA:
                ours = _less(ours, theirs)
            setattr(gain, item.name, ours)
        return gain

    def to_json(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @classmethod
    def from_json(cls, data: Any) -> "Stats":
        """Counts that this version does not know are left out."""
        stats = cls(**{item.name: data[item.name] for item in fields(cls) if item.name in data})
        stats.checks = {key: (a, b, c) for key, (a, b, c) in stats.checks.items()}
        stats.worst_audit = stats.worst_audit and WorstAudit(*stats.worst_audit)
        return stats


def _added(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a + b for a, b in zip_longest(ours, theirs, fillvalue=0.0)]


def _less(total: Any, part: Any) -> Any:
    """Subtract counts, however they are nested."""
    if isinstance(total, dict):
        return total | {key: _less(total[key], part[key]) for key in total.keys() & part.keys()}
    if isinstance(total, list | tuple):
        return [*map(_less, total, part), *total[len(part) :]]
    return total - min(part, total)
