"""How often to check a model against the physics, and when to stop trusting it."""

import math
from enum import Enum, auto
from typing import NamedTuple

from ams.domain.evidence import MIN_RATE, STEADY_RATE, Detector
from ams.uq.budget import ViolationBudget

# The audits that a call gets, if it has the rows, until one is done and after a violation.
PROBE_ROWS = 12
# A change of physics costs a few times 1 / rate wrong answers. The rate falls below STEADY_RATE
# only once the reserve is this many times 1 / rate.
_RESERVE_FOR_CHANGES = 60
# The most that a low reserve hastens the alarm.
_MAX_ESCALATION = 3.0


class Finding(Enum):
    """What a call's audits mean. Unless they `PASS`, the physics finishes the call."""

    PASS = auto()
    OVER_BUDGET = auto()  # the call may hold more violations than the run can afford
    ALARM = auto()  # the model violates too often at this threshold


class Judgement(NamedTuple):
    finding: Finding
    counted: int  # the violations up to the one that failed the call, or all if it passed


class Auditor:
    """Judges one model by its audits, within the `budget` of the run. Not thread-safe."""

    def __init__(self, risk: float, ranks: int, budget: ViolationBudget) -> None:
        self._budget, self._detector = budget, Detector(risk, ranks)
        self._audited = self.withdrawn = False
        self._miss_share = 0.0

    def rate(self, rows: int, misses: int = 0) -> float:
        """The chance for each row of a call to be drawn."""
        steady = min(STEADY_RATE, _RESERVE_FOR_CHANGES / (1 + self._budget.reserve))
        # The draws are the next model's sample to calibrate on, so misses make them urgent.
        sampling = min(0.25, self._miss_share**2 / 2)
        rate = max(MIN_RATE, steady, sampling, self._budget.audit_rate(rows - misses))
        probe = PROBE_ROWS / rows
        if not self._audited:
            rate = max(rate, probe)
        elif cusum := max(self._detector.sums):
            rate = min(rate * math.exp(cusum), max(4 * rate, probe))
        return min(rate, 1.0)

    def next_rate(self, rows: int, misses: int) -> float:
        """The rate for a call, which is then counted."""
        rate = self.rate(rows, misses)
        self._budget.credit((rows - misses) * (1 - rate))
        self._miss_share += (misses / rows - self._miss_share) * min(1, rows / 1000)
        return rate

    def judge(self, accepted: int, audits: int, violations: int, rate: float) -> Judgement:
        """Take the audits that were drawn at `rate` from the `accepted` rows of a call."""
        budget, self._audited = self._budget, True
        needed = self._detector.weigh(audits, violations, self.escalation())
        if needed is not None:
            judgement = Judgement(Finding.ALARM, needed)
        elif violations and rate < 1 and violations > budget.affordable(rate):
            judgement = Judgement(Finding.OVER_BUDGET, budget.affordable(rate) + 1)
        else:
            budget.charge(violations, rate)
            return Judgement(Finding.PASS, violations)
        budget.withhold(accepted * (1 - rate), violations, rate)
        return judgement

    def begin_again(self) -> None:
        """After an alarm, put the model on trial at its new threshold."""
        self._detector.sums = [0.0] * len(self._detector.sums)
        self._audited = False

    def escalation(self) -> float:
        """Above 1 while the run has more violations than are aimed at."""
        return min(_MAX_ESCALATION, self._budget.escalation())
