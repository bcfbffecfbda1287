"""What happened to the rows of a domain."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from operator import add
from typing import Any, NamedTuple

from ams.core import binding

_CHECKS_KEPT = 4
_VERSIONS_KEPT = 256  # in a sum of counts

# Why rows went to the physics: the counts that add up to `physics_rows`.
MISSES = (
    *("no_model", "novel", "uncertain", "not_finite", "audits"),
    *("recomputed", "bypassed", "too_cheap", "passed_over"),
)

# The upper edges, inclusive, of the bins of |error| / tolerance. One more bin takes what is above
# them all, or not a number.
ERROR_EDGES = tuple(binding.ERROR_EDGES)
ERROR_BINS = len(ERROR_EDGES) + 1
# Lists that are added element by element, and values of which the largest counts.
SUMMED_LISTS = ("penalties", "bias_sums", "bias_variances", "magnitude_sums", "timing_sums")
_MAXIMA = ("max_weight", "risk", "concurrency", "worst_audit")


class WorstAudit(NamedTuple):
    """The audit with the largest error, which is in tolerances and in the output `column`.

    `physics` is None if it was not finite. `inputs` are the row's first 64.
    """

    error: float
    column: int
    answer: float
    physics: float | None
    inputs: list[float]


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
    penalties: list[float] = field(default_factory=list)  # for `ams.uq.confidence`
    # The audits, violations and failures of the latest publications, by their sequence numbers.
    checks: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Audits by output column and error bin. The 32nd column has the worst of all further ones.
    errors: list[list[int]] = field(default_factory=list)
    worst_audit: WorstAudit | None = None
    # For each output column, unbiased estimates for all the answers: the sum of `answer - physics`,
    # the variance of that estimate, and the sum of `|physics|`.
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

    def _add_checks(self, sequence: str, counts: Sequence[int]) -> None:
        summed = tuple(
            a + b for a, b in zip(self.checks.get(sequence, (0, 0, 0)), counts, strict=True)
        )
        self.checks = self.checks | {sequence: summed}
        if len(self.checks) > _CHECKS_KEPT:
            self.checks = {key: self.checks[key] for key in sorted(self.checks)[1:]}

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
                    self._add_checks(sequence, counts)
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
