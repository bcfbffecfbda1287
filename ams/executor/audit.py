"""How often to check a model against the physics, and when to stop trusting it."""

import math

from ams.domain.stats import Stats

# The steady audit rate. It caps the gain at 200x.
MIN_RATE = 0.005
MAX_RATE = 0.25
# Among its first n answers a model gets about TRIAL / risk * log(n) audits.
TRIAL = 1.5
# The audits that a call gets, if it has the rows, until one is done and while there is doubt.
PROBE_ROWS = 12
# A sound model goes through at least this many audits, summed over the ranks, on average,
# before one rank withdraws it.
AUDITS_PER_FALSE_ALARM = 10_000
# Violation rates to watch for, as multiples of the rate that calibration aims at.
_ALTERNATIVES = (4, 20, 100)
_MAX_STRAIN = 3.0


class Auditor:
    """One executor's trust in one model.

    A CUSUM for each alternative weighs the audits against the calibrated aim, half of `risk`.
    A sum never falls below zero, so a good past earns no credit.

    Models that each go stale soon could break the promise together, however promptly each is
    withdrawn. So while the executor's `record` is worse than the aim, audits are more frequent
    and the alarm comes sooner.
    """

    def __init__(self, risk: float, ranks: int, record: Stats) -> None:
        self._record = record
        self._aim = aim = risk / 2
        rates = sorted({min(aim * factor, (1 + aim) / 2) for factor in _ALTERNATIVES})
        self._steps = [(math.log(p / aim), math.log((1 - p) / (1 - aim))) for p in rates]
        self._sums = [0.0] * len(rates)
        self._alarm = math.log(AUDITS_PER_FALSE_ALARM * len(rates) * ranks)
        self._trial = TRIAL / risk
        self._seen = 0
        self._audited = False
        self._miss_share = 0.0

    def rate(self, rows: int) -> float:
        """The chance for each row of the next call to be drawn. Only earlier calls decide it."""
        # While the physics runs on many rows anyway, more draws cost little, and they give the
        # next model a sample to calibrate on sooner.
        rate = max(MIN_RATE, self._trial / (self._seen + rows), self._miss_share / 4)
        rate = min(rate * self._strain(), MAX_RATE)
        probe = PROBE_ROWS / rows
        if not self._audited:
            rate = max(rate, probe)
        elif doubt := max(self._sums):
            rate = min(rate * math.exp(doubt), max(4 * rate, probe))
        return min(rate, 1.0)

    def saw(self, rows: int, misses: int) -> None:
        """Count a call."""
        self._seen += rows
        self._miss_share += (misses / rows - self._miss_share) * min(1, rows / 1000)

    def passes(self, audits: int, violations: int) -> bool:
        """Weigh a call's audits, and say whether the model may go on."""
        self._audited = True
        self._sums = [
            min(self._alarm, max(0.0, total + violations * bad + (audits - violations) * good))
            for total, (bad, good) in zip(self._sums, self._steps, strict=True)
        ]
        return max(self._sums) < self._alarm / self._strain()

    def _strain(self) -> float:
        """1 until the estimated violations exceed the aim by more than one audit's worth."""
        record = self._record
        budget = self._aim * (record.surrogate_rows + record.audits) + record.max_weight
        if record.violation_weight <= budget:
            return 1.0
        return min(_MAX_STRAIN, (record.violation_weight / budget) ** 3)
