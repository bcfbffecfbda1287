"""The order of a store's runs. A domain takes its tolerance from the latest run."""

from collections.abc import Iterable
from typing import NamedTuple

_KEPT_RUNS = 1000


class RunStart(NamedTuple):
    """A run, with the earliest known time at which it was running, by its own clock."""

    run: str
    time: float | None


class RunOrder:
    """A store's runs, the oldest first.

    A new run normally goes last. Only a run without a launcher is ordered by its clock, since its
    frames may have waited in a spool while later runs came and went.
    """

    def __init__(self, starts: Iterable[tuple[str, float | None]]) -> None:
        self.starts = [RunStart(*each) for each in starts][-_KEPT_RUNS:]

    def add(self, start: RunStart, *, launched: bool = False) -> bool:
        """Insert a run, and return whether it was new."""
        if self._position(start.run) >= 0:
            return False
        index, time = len(self.starts), start.time
        if time and not launched:
            while index and (self.starts[index - 1].time or 0) > time:
                index -= 1
        self.starts.insert(index, start)
        return True

    def precedes(self, run: str, other: str) -> bool:
        """Whether `run` is the older. An unknown run has been pruned, and so is the oldest."""
        return self._position(run) < self._position(other)

    def _position(self, run: str) -> int:
        return next((index for index, each in enumerate(self.starts) if each.run == run), -1)
