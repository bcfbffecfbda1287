"""What ranks, stagers and the store ask of a transport."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, Protocol

from ams.transport.messages import Publication


class Delivery(NamedTuple):
    """A frame as it arrived, and the tag that acknowledges it."""

    tag: Hashable
    data: bytes


class Transport(Protocol):
    """Frames arrive at least once and in any order. Their ids make that exactly once."""

    def send(self, frame: bytes) -> None:
        """Take charge of a frame, or raise `OSError`. Any thread may call this."""

    def receive(self) -> Iterator[Delivery]:
        """The frames that wait and that this object has not yet handed out."""

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        """Forget frames. Any other is delivered again to the next receiver."""

    def publish(self, publication: Publication) -> None:
        """Offer a publication to every rank, also to those that start later."""

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        """The domain's newest publication, if its sequence number is above `after`."""
