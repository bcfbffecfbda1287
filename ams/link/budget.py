"""Keeps collection within a number of rows a second, by sampling at the source."""

import numpy as np

from ams.domain.rows import Rows


class Budget:
    """Each row of a call has the same chance, so the drawn rows stay a fair sample of it."""

    def __init__(self, rows_per_second: float, now: float) -> None:
        self._rate = self._credit = rows_per_second  # credit builds up for one second at most
        self._time = now
        self._random = np.random.default_rng()

    def sample(self, rows: Rows, now: float) -> Rows:
        """The rows to keep, with the chance that they had in their `probability`."""
        self._credit = min(self._rate, self._credit + (now - self._time) * self._rate)
        self._time = now
        chance = min(1.0, self._credit / len(rows))
        self._credit = max(0.0, self._credit - len(rows))
        if chance == 1:
            return rows
        kept = rows[np.flatnonzero(self._random.random(len(rows)) < chance)]
        kept.provenance["probability"] *= chance
        return kept
