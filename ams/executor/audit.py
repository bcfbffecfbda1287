"""How often to check a model against the physics, and when to stop trusting it."""

import math

from ams.domain.evidence import MIN_RATE, STEADY_RATE, Detector
from ams.domain.stats import Stats

MAX_RATE = 0.25
# Among its first n answers a model gets about TRIAL / risk * log(n) audits.
TRIAL = 1.5
# The audits that a call gets, if it has the rows, until one is done and while there is doubt.
PROBE_ROWS = 12
_MAX_STRAIN = 3.0
# A change costs a few times 1 / rate wrong answers. The run must be able to spare this many times.
_RESERVE = 30
# Times 1 / risk: the most rows of a trial that count for a successor of the model, which was
# trained on from it, and for the same model at a tighter threshold after an alarm.
_TRUST_IN_SUCCESSOR, _TRUST_AFTER_ALARM = 60, 20
# Audits grow more frequent once a run's violations are above this share of the risk. A steered
# threshold keeps them near its own aim, and chance alone must not carry them over the line.
_ESCALATION_SHARE = 0.65


class Auditor:
    """One executor's trust in one model.

    Models that each go stale soon could break the promise together, however promptly each is
    withdrawn. So while the executor's `record` is worse than the aim, audits are more frequent
    and the alarm comes sooner.
    """

    def __init__(
        self, risk: float, ranks: int, record: Stats, predecessor: "Auditor | None" = None
    ) -> None:
        self._record, self._risk = record, risk
        self._aim, self._detector = risk / 2, Detector(risk, ranks)
        self._trial = TRIAL / risk
        self._seen: float = (
            min(predecessor._seen, _TRUST_IN_SUCCESSOR / risk) if predecessor else 0.0
        )
        self._audited = False
        self._miss_share = 0.0

    def rate(self, rows: int) -> float:
        """The chance for each row of the next call to be drawn. Only earlier calls decide it."""
        record = self._record
        spare = self._aim * record.surrogate_rows - record.violation_weight
        steady = _RESERVE / spare if spare * STEADY_RATE > _RESERVE else STEADY_RATE
        # The draws are the next model's sample to calibrate on, so misses make them urgent.
        sampling = self._miss_share**2 / 2
        rate = max(MIN_RATE, steady, self._trial / (self._seen + rows), sampling)
        rate = min(rate * self.escalation(), MAX_RATE)
        probe = PROBE_ROWS / rows
        if not self._audited:
            rate = max(rate, probe)
        elif doubt := max(self._detector.sums):
            rate = min(rate * math.exp(doubt), max(4 * rate, probe))
        return min(rate, 1.0)

    def next_rate(self, rows: int, misses: int) -> float:
        """The rate for a call, which is then counted."""
        rate = self.rate(rows)
        self._seen += rows
        self._miss_share += (misses / rows - self._miss_share) * min(1, rows / 1000)
        return rate

    def weigh(self, audits: int, violations: int) -> int | None:
        """None if the model may go on after a call's audits; else as `Detector.weigh`."""
        self._audited = True
        return self._detector.weigh(audits, violations, self.escalation())

    def begin_again(self) -> None:
        """After an alarm, put the model on trial at its new threshold."""
        self._detector.sums = [0.0] * len(self._detector.sums)
        self._seen, self._audited = min(self._seen, _TRUST_AFTER_ALARM / self._risk), False

    def escalation(self) -> float:
        """1 until the estimated violations exceed their share by more than one audit's worth."""
        record = self._record
        answers = record.surrogate_rows + record.audits
        budget = _ESCALATION_SHARE * self._risk * answers + record.max_weight
        if record.violation_weight <= budget:
            return 1.0
        return min(_MAX_STRAIN, (record.violation_weight / budget) ** 3)
