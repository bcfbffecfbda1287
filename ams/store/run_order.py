"""The order of a store's runs, which decides whose tolerance counts."""

from collections.abc import Iterable
from typing import NamedTuple

_KEPT_RUNS = 1000


class Sighting(NamedTuple):
    """When a run was first known to be running, by its own clock, if it has said."""

    run: str
    time: float | None


class RunOrder:
    """Runs, the oldest first.

    A run comes last when the store first hears of it. Clocks place only a run that has no launcher,
    whose frames may have waited in a spool while later runs came and went.
    """

    def __init__(self, sightings: Iterable[tuple[str, float | None]]) -> None:
        self.sightings = [Sighting(*each) for each in sightings][-_KEPT_RUNS:]

    def add(self, sighting: Sighting, *, launched: bool = False) -> bool:
        """Place a run, and say whether it is new."""
        if self._position(sighting.run) >= 0:
            return False
        place, time = len(self.sightings), sighting.time
        if time and not launched:
            while place and (self.sightings[place - 1].time or 0) > time:
                place -= 1
        self.sightings.insert(place, sighting)
        return True

    def precedes(self, run: str, other: str) -> bool:
        """A run that is not known has been forgotten, so it precedes all that are."""
        return self._position(run) < self._position(other)

    def _position(self, run: str) -> int:
        return next((place for place, each in enumerate(self.sightings) if each.run == run), -1)
