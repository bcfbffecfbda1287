"""A domain's counts through a run, in a number of steps that does not grow with it."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.data.stats import MISSES, Stats

MAX_STEPS = 128
MAX_MARKS = 128

# What each step sums. It ends with one more value: the seconds that the processes lived in it.
_COUNTS = (
    *("calls", "rows", "surrogate_rows", "physics_rows", *MISSES, "violations"),
    *("physics_seconds", "predict_seconds", "collect_seconds", "total_seconds"),
)
_COLUMNS = len(_COUNTS) + 1


@dataclass(slots=True)
class Timeline:
    """Row `n` of `sums` begins at `(first + n) * width`. Rows merge in pairs as the run grows."""

    width: float = 0.5
    first: int = 0
    sums: Array = field(default_factory=lambda: np.zeros((0, _COLUMNS)))
    # When a rank first used a version, or withdrew it, as near as its reports tell.
    swaps: dict[int, float] = field(default_factory=dict)
    withdrawals: dict[int, float] = field(default_factory=dict)

    def add(self, gain: Stats, start: float, end: float) -> None:
        """Spread what a process did between two reports evenly over that time."""
        start = min(start, end)
        for place, version in enumerate(gain.models):
            _mark(self.swaps, version, start + (end - start) * place / len(gain.models))
        for version in gain.withdrawn:
            _mark(self.withdrawals, version, end)
        low, high = self._make_room(start, end)
        parts = np.ones(1)
        if high - low > 1:
            parts = np.diff((np.arange(low, high + 1) * self.width).clip(start, end))
            parts /= end - start
        values = np.array([*(getattr(gain, name) for name in _COUNTS), end - start], float)
        # A report can catch a call half counted, which must not show as a share above 1.
        values[_COUNTS.index("rows")] = gain.surrogate_rows + gain.physics_rows
        self.sums[low - self.first : high - self.first] += parts[:, None] * values

    def edges(self) -> Array:
        """When each step begins, and the last one ends."""
        return (self.first + np.arange(len(self.sums) + 1)) * self.width

    def column(self, name: str) -> Array:
        return self.sums[:, _COUNTS.index(name)]

    def since(self, time: float) -> tuple[Stats, float]:
        """The counts from a time's step on, as fractions, and the seconds that processes lived."""
        *sums, lived = self.sums[self.edges()[1:] > time].sum(axis=0).tolist()
        return Stats(**dict(zip(_COUNTS, sums, strict=True))), lived

    def encode(self) -> tuple[dict[str, Any], bytes]:
        marks = {"swaps": [*self.swaps.items()], "withdrawals": [*self.withdrawals.items()]}
        return {"width": self.width, "first": self.first} | marks, self.sums.astype("<f8").tobytes()

    @classmethod
    def decode(cls, about: Any, data: bytes) -> "Timeline":
        sums = np.frombuffer(bytearray(data), "<f8").reshape(-1, _COLUMNS)
        marks = dict(about["swaps"]), dict(about["withdrawals"])
        return cls(about["width"], about["first"], sums, *marks)

    def _make_room(self, start: float, end: float) -> tuple[int, int]:
        """The range of the steps that hold these times."""
        while True:
            low, high = int(start // self.width), int(end // self.width) + 1
            if not len(self.sums):
                self.first = low
            first, stop = min(low, self.first), max(high, self.first + len(self.sums))
            if stop - first <= MAX_STEPS:
                self._extend(first, stop)
                return low, high
            stop = self.first + len(self.sums)
            if len(self.sums):
                self._extend(self.first - self.first % 2, stop + stop % 2)
            self.sums = self.sums[::2] + self.sums[1::2]
            self.first, self.width = self.first // 2, 2 * self.width

    def _extend(self, first: int, stop: int) -> None:
        if stop - first > len(self.sums):
            room = (self.first - first, stop - self.first - len(self.sums))
            self.first, self.sums = first, np.pad(self.sums, (room, (0, 0)))


def _mark(marks: dict[int, float], version: int, time: float) -> None:
    """Beyond the limit, the mark that follows closest on another gives way, but never the last."""
    marks[version] = min(time, marks.get(version, time))
    if len(marks) > MAX_MARKS:
        order = sorted(marks, key=marks.__getitem__)[:-1]
        del marks[min((marks[b] - marks[a], b) for a, b in pairwise(order))[1]]
