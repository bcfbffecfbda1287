"""What audits say: whether a model has gone wrong, and how many answers of a run may violate."""

import math

# The audit rate of a model that has earned trust, and that of a long run which can afford to notice
# a change later. They cap the gain at 200x and 800x.
STEADY_RATE, MIN_RATE = 0.005, 0.00125
# A sound model goes through at least this many audits, summed over the ranks, on average,
# before one rank withdraws it.
AUDITS_PER_FALSE_ALARM = 10_000
CONFIDENCE = 0.95

# Violation rates to watch for, as multiples of the rate that calibration aims at.
_ALTERNATIVES = (4, 20, 100)
# Each gives a bound. A large one suits few violations, but holds only while the rate is above it.
STAKES = tuple(0.9 * MIN_RATE * 4.0**power for power in range(-1, 4))


class Detector:
    """A CUSUM for each alternative weighs audits against the calibrated aim, half of `risk`.

    A sum never falls below zero, so a good past earns no credit. `watchers` is how many detectors
    share the false alarms.
    """

    def __init__(self, risk: float, watchers: int) -> None:
        aim = risk / 2
        rates = sorted({min(aim * factor, (1 + aim) / 2) for factor in _ALTERNATIVES})
        self._steps = [(math.log(p / aim), math.log((1 - p) / (1 - aim))) for p in rates]
        self._alarm = math.log(AUDITS_PER_FALSE_ALARM * len(rates) * watchers)
        self.sums = [0.0] * len(rates)  # the mildest alternative first

    def weigh(self, audits: int, violations: int, strain: float = 1.0) -> int | None:
        """If they raise the alarm, which `strain` brings nearer: how few violations would have."""
        alarm, needed = self._alarm / strain, []
        for index, (bad, good) in enumerate(self._steps):
            clean = self.sums[index] + audits * good
            total = clean + violations * (bad - good)
            self.sums[index] = min(self._alarm, max(0.0, total))
            if total >= alarm:
                needed.append(max(0, math.ceil((alarm - clean) / (bad - good))))
        return min(violations, *needed) if needed else None


def penalties(violations: int, rate: float) -> list[float]:
    """What violations that were audited at this rate add to the bound of each stake."""
    shares = [-math.expm1(-stake) / rate for stake in STAKES]
    return [-violations * math.log1p(-share) if share < 1 else 0.0 for share in shares]


def violations_at_most(summed: list[float], lowest_rate: float) -> float:
    """A bound on the violating rows that the gate has accepted, valid at all calls at once.

    Each such row multiplies a product by exp(stake), and its audit, if it gets one, by just so
    little that the product's mean stays 1. By Ville's inequality the product then stays below
    1 / (1 - confidence) for the whole run, whatever the rates and wherever the violations lie.
    """
    slack = math.log(len(STAKES) / (1 - CONFIDENCE))
    pairs = zip(STAKES, summed or [0.0] * len(STAKES), strict=True)
    return min((slack + penalty) / stake for stake, penalty in pairs if stake < lowest_rate)
