"""Several sources of frames as one."""

from collections.abc import Hashable, Iterable, Iterator
from typing import cast

from ams.transport.interface import Delivery, Downlink


class Merged:
    """A `Downlink`."""

    def __init__(self, *sources: Downlink) -> None:
        self._sources = sources
        self.window = min(source.window for source in sources)

    def receive(self) -> Iterator[Delivery]:
        for place, source in enumerate(self._sources):
            for tag, data in source.receive():
                self.window = source.window
                yield Delivery((place, tag), data)

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        pairs = cast(list[tuple[int, Hashable]], list(tags))
        for place, source in enumerate(self._sources):
            source.acknowledge([tag for owner, tag in pairs if owner == place])

    def waiting(self) -> int:
        return sum(source.waiting() for source in self._sources)
