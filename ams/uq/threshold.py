"""Steers the threshold of a model whose score is the log of the error to expect, in tolerances.

Calibration cannot know the states that a model's own answers lead to, so a rank keeps estimating
the violation rate as a function of the score. Its evidence is every row that both the model and
the physics have answered: the audits, and the misses, which cost nothing more. docs/promise.md
states the method.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ams.arrays import Array
from ams.domain.evidence import Detector

# The thresholds to choose from: expected errors from 1/128 of the tolerance to twice the tolerance.
LEVELS = np.log(2) * np.arange(-14, 3) / 2
TIGHTEST = float(LEVELS[0])
# No score is as low as this. It is the threshold of a model that calibration could not vouch for.
ACCEPT_NOTHING = -20.0

# The constants below were chosen on the examples and the hard cases in benchmarks/.
_AIM = 0.4  # the violation rate to steer for, as a share of `risk`
_WORST_BIN = 25  # times the aim: rows that violate more often than this are not worth accepting
_MEMORY = 40  # times 1 / risk: the checked rows over which evidence fades by a factor of e
# Before there is evidence, a bin is taken to violate at this share of the rate of the bin above.
_PRIOR_DECAY = 0.8
# The share of the evidence that is kept when the model is replaced, and after an alarm.
_KEPT_FOR_SUCCESSOR, _KEPT_AFTER_ALARM = 0.6, 0.1
# Short of an alarm, the threshold falls by at most this much for each violation near or below it.
# One violation is little evidence, and each step down sends many sound rows to the physics.
_STEP_PER_VIOLATION = math.log(2)
_REFUTING_ESCALATION = 1.25  # a run with so many violations no longer trusts calibration
_ALARM_STEP = math.log(4)
# After an alarm, the threshold rises by at most one level for this many checked rows.
_ROWS_PER_LEVEL = 32
_BEST_SHARE, _LEAST_BEST_ROWS = 0.1, 12


class Checked(NamedTuple):
    """Rows whose predictions have been compared with the physics."""

    scores: Array
    violated: Array
    weights: Array  # how many of the simulation's rows each stands for


def violation_rates(checked: Sequence[float], violated: Sequence[float], risk: float) -> Array:
    """Each bin's violation rate, from its counts and a prior that the bin above it gives.

    The rate is `(violated + k m) / (checked + k)`, the mean of a beta posterior. The prior's mean
    `m` is a share of the rate above, and it counts as `k` rows: those of one violation, and at most
    `1 / risk`. A bin that comes out worse than the one above is pooled with it, as in isotonic
    regression.
    """
    pools: list[tuple[float, float, int]] = []  # rate, weight and number of bins, from the top
    for rows, violations in zip(reversed(checked), reversed(violated), strict=True):
        prior = _PRIOR_DECAY * pools[-1][0] if pools else 0.5
        strength = 1 / max(prior, risk)
        rate, weight, bins = (violations + strength * prior) / (rows + strength), rows + strength, 1
        while pools and rate > pools[-1][0]:
            above, more, count = pools.pop()
            rate = (rate * weight + above * more) / (weight + more)
            weight, bins = weight + more, bins + count
        pools.append((rate, weight, bins))
    return np.array([rate for rate, _, bins in reversed(pools) for _ in range(bins)])


def loosest_level(rows: Array, rates: Array, aim: float) -> float:
    """The loosest level that keeps the `aim`, given the `rows` and `rates` of the bin below each.

    An empty range of scores is judged by the rate of its last bin.
    """
    within = np.cumsum((rows + 1e-9) * (rates - aim)) <= 0
    worthwhile = np.logical_and.accumulate(rates <= _WORST_BIN * aim)
    usable = np.flatnonzero(within & worthwhile)
    return float(LEVELS[usable[-1]]) if len(usable) else ACCEPT_NOTHING


def fails_at_its_tightest(rows: Checked, risk: float) -> bool:
    """Whether even the tenth of a call's rows with the lowest scores mostly violate.

    A model that fails on fewer of them may be sound outside some exclusion zones.
    """
    count = max(_LEAST_BEST_ROWS, round(_BEST_SHARE * len(rows.scores)))
    best = rows.violated[np.argsort(rows.scores, kind="stable")[:count]]
    return 2 * best.sum() > len(best) and bool(Detector(risk, 1).weigh(len(best), int(best.sum())))


class ThresholdController:
    """Keeps the evidence on a domain's models, in bins of the score. Not thread-safe."""

    def __init__(self, risk: float) -> None:
        self._risk = risk
        # Bin i has the scores below LEVELS[i], and the last one those above all levels.
        self._rows, self._checked, self._violated = self._evidence = np.zeros((3, len(LEVELS) + 1))
        self._calibrated = self._loosest = self.threshold = ACCEPT_NOTHING
        self._limit, self._aim = math.inf, _AIM * risk
        # Calibration stands until more rows violate below its threshold than are forgiven.
        self._forgiven = self._forgiven_rate = 0.0

    def begin_model(self, calibrated: float, tightenings: int, *, ensemble: bool) -> None:
        """Go on with another model. Each of the orchestrator's `tightenings` halves the aim.

        An ensemble is calibrated without its neighbours and before its answers have fed back, so
        a rank's own evidence counts for more, once there is any.
        """
        experienced = ensemble and self._checked.any()
        self._evidence *= _KEPT_FOR_SUCCESSOR
        self._calibrated = ACCEPT_NOTHING if experienced else calibrated
        # Two members differ by more than their mean errs. A critic's score is the error itself.
        self._loosest = float(LEVELS[-1]) if ensemble else max(calibrated, 0.0)
        self._aim = _AIM * self._risk / 2**tightenings
        self._forgiven, self._forgiven_rate = (0.0, 0.0) if ensemble else (1.0, self._aim)
        self._choose(1.0, 0.0 if experienced and not tightenings else math.inf)

    def update(self, rows: Checked, escalation: float = 1.0) -> None:
        """Add evidence. `escalation` is above 1 while the run has too many violations."""
        bins, size = LEVELS.searchsorted(rows.scores, "right"), len(LEVELS) + 1
        self._evidence *= math.exp(-len(bins) * self._risk / _MEMORY)
        self._rows += np.bincount(bins, rows.weights, size)
        self._checked += np.bincount(bins, minlength=size)
        self._violated += np.bincount(bins, rows.violated, size)
        self._limit += len(bins) / _ROWS_PER_LEVEL * (LEVELS[1] - LEVELS[0])
        lowest = rows.scores[rows.violated > 0]
        below = rows.scores < self._calibrated
        self._forgiven += self._forgiven_rate * below.sum() - rows.violated[below].sum()
        if self._forgiven < 0 or escalation > _REFUTING_ESCALATION:
            self._calibrated = ACCEPT_NOTHING
        near = np.count_nonzero(lowest < self.threshold + _STEP_PER_VIOLATION)
        self._choose(escalation, near * _STEP_PER_VIOLATION)

    def tighten(self) -> None:
        """The audits have raised an alarm, so the evidence was wrong or has gone stale."""
        self._evidence *= _KEPT_AFTER_ALARM
        self._calibrated = ACCEPT_NOTHING
        self.threshold = self._limit = max(TIGHTEST, self.threshold - _ALARM_STEP)

    def _choose(self, escalation: float, longest_fall: float) -> None:
        rates = violation_rates(self._checked.tolist(), self._violated.tolist(), self._risk)
        level = loosest_level(self._rows[:-1], rates[:-1], self._aim / escalation**2)
        level = max(level, self._calibrated, self.threshold - longest_fall)
        self.threshold = min(level, self._limit, self._loosest)
