"""A confidence sequence for a run's violations, from the sums that the ranks report.

Each violating row that the gate accepts multiplies a product by `exp(bet)`. Its audit, if it gets
one, multiplies the product by just so little that the mean stays 1; a rank adds up the logarithms
of those factors as penalties. By Ville's inequality the product then stays below
`1 / (1 - confidence)` for the whole run, whatever the audit rates and wherever the violations lie.
"""

import math

from ams.core.binding import BET_SIZES

CONFIDENCE = 0.95


def violations_at_most(penalties: list[float], lowest_rate: float) -> float:
    """A bound on the violating rows that the gate has accepted, valid at all calls at once.

    `penalties` has a sum for each bet, or is empty. A bet holds only while the audit rate has been
    above it.
    """
    slack = math.log(len(BET_SIZES) / (1 - CONFIDENCE))
    pairs = zip(BET_SIZES, penalties or [0.0] * len(BET_SIZES), strict=True)
    return min((slack + penalty) / bet for bet, penalty in pairs if bet < lowest_rate)
