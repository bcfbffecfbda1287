"""Merges several sources of frames into one."""

from collections.abc import Hashable, Iterable, Iterator
from typing import cast

from ams.transport.interface import Delivery, Downlink


class MergedDownlink:
    """A `Downlink` that reads from several, and routes each acknowledgement to its source."""

    def __init__(self, *sources: Downlink) -> None:
        self._sources = sources
        self.window = min(source.window for source in sources)

    def receive(self) -> Iterator[Delivery]:
        for index, source in enumerate(self._sources):
            for tag, data in source.receive():
                self.window = source.window
                yield Delivery((index, tag), data)

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        pairs = cast(list[tuple[int, Hashable]], list(tags))
        for index, source in enumerate(self._sources):
            source.acknowledge([tag for owner, tag in pairs if owner == index])

    def waiting(self) -> int:
        return sum(source.waiting() for source in self._sources)
