"""What ranks and services ask of a transport.

Frames arrive at least once and in any order. Their ids make that exactly once.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from ams.transport.messages import Publication


class Delivery(NamedTuple):
    """A frame as it arrived, and the tag that acknowledges it."""

    tag: Hashable
    data: bytes


class Uplink(Protocol):
    """A rank's end. Only `close` may wait for the network."""

    def send(self, frame: bytes) -> None:
        """Take charge of a frame, or raise `OSError`. Any thread may call this."""

    def news(self, domains: Sequence[str]) -> list[str]:
        """Those for which `latest` may have changed since the last call. It is cheap for many."""

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        """The domain's newest publication so far, if its sequence number is above `after`."""

    def close(self, seconds: float) -> None:
        """Deliver what is held, within a limit."""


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
