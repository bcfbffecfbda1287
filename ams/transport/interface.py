"""What the services ask of a transport. The ranks' end is in the core.

Frames arrive at least once and in any order. Their ids make that exactly once.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, Protocol

from ams.transport.messages import Publication


class Delivery(NamedTuple):
    """A frame as it arrived, and the tag that acknowledges it."""

    tag: Hashable
    data: bytes


class Downlink(Protocol):
    """A stager's end."""

    window: int  # no more frames come while this many are not acknowledged

    def receive(self) -> Iterator[Delivery]:
        """The frames that have arrived and that this object has not yet handed out."""

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        """Forget frames. Any other is delivered again to the next receiver."""

    def waiting(self) -> int:
        """How many frames are still to come, or `BrokerError` if that cannot be known."""


class Control(Protocol):
    """The services' messages, where the ranks cannot see the store."""

    def notify(self, domain: str, rows: int) -> None:
        """Tell the orchestrator of committed rows."""

    def announce(self, publication: Publication) -> None:
        """Offer a publication to every rank, also to those that start later."""

    def announced(self, domain: str) -> int:
        """The sequence number that the ranks can be relied on to get, or 0."""
