"""Named timers and counters: the phases of a service, or what a rank's monitors have reported."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ams.core import binding

MAX_NAMES = binding.MAX_TAGS  # of timers, and again of counters
OTHERS = "(others)"  # takes what comes under further names


class Timer(NamedTuple):
    calls: int = 0
    seconds: float = 0.0
    longest: float = 0.0


_UNUSED = Timer()


@dataclass(slots=True)
class Meter:
    """Sums since it was made. One thread may write to it while others `copy` it."""

    timers: dict[str, Timer] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)

    def add_time(self, name: str, seconds: float) -> None:
        self._add_timer(name, 1, seconds, seconds)

    def count(self, name: str, amount: float = 1) -> None:
        if name not in self.counts and len(self.counts) >= MAX_NAMES:
            name = OTHERS
        self.counts[name] = self.counts.get(name, 0) + amount

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Also a decorator."""
        began = time.perf_counter()
        try:
            yield
        finally:
            self.add_time(name, time.perf_counter() - began)

    def copy(self) -> "Meter":
        return Meter(self.timers.copy(), self.counts.copy())

    def merge(self, other: "Meter") -> None:
        for name, timer in other.timers.items():
            self._add_timer(name, *timer)
        for name, amount in other.counts.items():
            self.count(name, amount)

    def since(self, earlier: "Meter") -> "Meter":
        """What to merge into `earlier` to get this."""
        gain = Meter()
        for name, (calls, seconds, longest) in self.timers.items():
            old = earlier.timers.get(name, _UNUSED)
            gain.timers[name] = Timer(
                max(0, calls - old.calls), max(0.0, seconds - old.seconds), longest
            )
        for name, amount in self.counts.items():
            gain.counts[name] = max(0, amount - earlier.counts.get(name, 0))
        return gain

    def to_json(self) -> dict[str, Any]:
        return {"timers": self.timers, "counts": self.counts}

    @classmethod
    def from_json(cls, data: Any) -> "Meter":
        timers = {name: Timer(*values) for name, values in data["timers"].items()}
        return cls(timers, dict(data["counts"].items()))

    def _add_timer(self, name: str, calls: int, seconds: float, longest: float) -> None:
        if name not in self.timers and len(self.timers) >= MAX_NAMES:
            name = OTHERS
        old = self.timers.get(name, _UNUSED)
        self.timers[name] = Timer(old[0] + calls, old[1] + seconds, max(old[2], longest))
