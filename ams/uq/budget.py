"""The violations that a rank can still afford, and the audit rate that follows from them.

The promise allows `risk` violations for each answer, and `GRACE` more. The *reserve* is that
allowance less an estimate of the violations so far. Audits are frequent enough to notice a fault
before it has used up the reserve. docs/promise.md states the method.
"""

import math

GRACE = 10

# The constants below were chosen with the simulated runs of benchmarks/promise.py.
# The audits to expect among as many violating rows as the reserve. None is drawn once in e^4 times.
_AUDITS_PER_RESERVE = 4.0
# An audit at rate p stands for (1 - p) / p answers. A violation is charged this many times that,
# as a margin for the estimate's noise.
_MARKUP = 1.25
# The share of the allowance that is left over in a run that violates as often as is aimed at.
_USUAL_SHARE = 0.5
# A call's audits must show this many standard deviations fewer violations than would use up the
# reserve, and at most this share of them.
_DEVIATIONS, _MOST_SPENT = 1.3, 0.7


class ViolationBudget:
    """One rank's account for one domain, over all of its models. Not thread-safe."""

    def __init__(self, risk: float) -> None:
        self._risk = risk
        self.allowance = self.reserve = float(GRACE)

    def audit_rate(self, accepted: int) -> float:
        """The rate for a call in which the gate has accepted so many rows.

        It is the mean of the rates that the rows would get one by one, as the reserve grows.
        """
        scale = self.reserve + _AUDITS_PER_RESERVE
        growth = _USUAL_SHARE * self._risk * max(1, accepted) / scale
        return _AUDITS_PER_RESERVE / scale * math.log1p(growth) / growth

    def credit(self, answers: float) -> None:
        """Count a call's answers, before its audits are known."""
        self.allowance += self._risk * answers
        self.reserve = max(0.0, self.reserve + self._risk * answers)

    def affordable(self, rate: float) -> int:
        """The most violations that a call's audits may show, if its answers are to be given out."""
        expected = self.reserve * rate / (1 - rate)
        return int(min(expected - _DEVIATIONS * math.sqrt(expected), _MOST_SPENT * expected))

    def charge(self, violations: int, rate: float) -> None:
        """Count the audited violations of a call that gives out its answers."""
        self.reserve -= _MARKUP * violations * (1 - rate) / rate

    def withhold(self, answers: float, violations: int, rate: float) -> None:
        """Take back the credit of a call that the physics finishes.

        Its violations still cost up to half of the reserve: they stand for those of similar calls
        whose audits were lucky.
        """
        self.credit(-answers)
        self.reserve -= min(self.reserve / 2, _MARKUP * violations * (1 - rate) / rate)

    def escalation(self) -> float:
        """How many times smaller the reserve is than in a usual run, and at least 1."""
        return max(1.0, _USUAL_SHARE * self.allowance / (self.reserve + _AUDITS_PER_RESERVE))
