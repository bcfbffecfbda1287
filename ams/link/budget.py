"""Keeps collection within a number of rows a second, by sampling at the source."""

import math

import numpy as np

from ams.domain.rows import Rows

_WINDOW_SECONDS = 60.0  # over which the rates are averaged, and credit builds up


class Budget:
    """Gives rows about the same chance, whichever call they come in.

    The chance is the rate allowed over the rate offered, both averaged over the window. Spending
    credit as it comes would keep only the first call of each burst, such as a mesh's first block.
    """

    def __init__(self, rows_per_second: float) -> None:
        self._rate = self._allowed = rows_per_second
        self._offered = self._credit = 0.0  # `credit` is the rows allowed less those kept
        self._time = 0.0
        self._random = np.random.default_rng()

    def sample(self, rows: Rows, now: float) -> Rows:
        """The rows to keep, with the chance that they had in their `probability`."""
        elapsed, self._time = now - self._time if self._offered else 0.0, now
        faded = -math.expm1(-elapsed / _WINDOW_SECONDS)
        self._allowed += faded * (self._rate * _WINDOW_SECONDS - self._allowed)
        self._offered += len(rows) - faded * self._offered
        self._credit = min(self._allowed, self._credit + elapsed * self._rate)
        chance = min(1.0, max(0.0, self._allowed + self._credit) / self._offered)
        self._credit -= chance * len(rows)
        if chance == 1:
            return rows
        kept = rows[np.flatnonzero(self._random.random(len(rows)) < chance)]
        kept.provenance["probability"] *= chance
        return kept
