"""Declares queues that may exist already, with other flags than ours."""

from collections.abc import Callable
from typing import Any

from pika.channel import Channel
from pika.exceptions import ChannelClosedByBroker

from ams.errors import InputError

_NOT_FOUND, _PRECONDITION_FAILED, _INTERNAL_ERROR = 404, 406, 541

# A virtual host's default may be a quorum queue, which drops a message after 20 deliveries.
CLASSIC: dict[str, Any] = {"x-queue-type": "classic"}


def declare_classic(
    channel: Channel, name: str, then: Callable[..., None], if_not_classic: Callable[[], None]
) -> None:
    """Make sure of a durable queue. One that exists with another type is taken as it is.

    The broker refuses such a declaration by closing the channel, so it is tried on a spare one.
    """

    def declare(on: Channel, declared: Callable[..., None]) -> None:
        on.queue_declare(name, durable=True, arguments=CLASSIC, callback=declared)

    def closed(_: Channel, reason: Exception) -> None:
        if not channel.is_open:
            return
        if not isinstance(reason, ChannelClosedByBroker):
            then()
        elif "x-queue-type" in reason.reply_text:
            if_not_classic()
            then()
        else:
            declare(channel, then)  # the client reports the errors of its own channel

    def opened(spare: Channel) -> None:
        spare.add_on_close_callback(closed)
        declare(spare, lambda _: spare.close())

    channel.connection.channel(on_open_callback=opened)


class NamedQueue:
    """A queue that a user names, which other programs may declare too, with whatever flags it has.

    A missing one is made with AMQP's defaults, which is how those programs will declare it, or
    durable if the broker allows no other kind. Each step that fails costs a connection.
    """

    def __init__(self, name: str) -> None:
        if len(name.encode(errors="replace")) > 255:
            raise InputError(f"a queue's name has at most 255 bytes, but got {name[:60]!r}")
        self._name = name
        self._create = self._durable = self._retrying = False

    def takes_next_step(self) -> bool:
        """Whether the connection that has just ended did so only to take the next step."""
        retrying, self._retrying = self._retrying, False
        return retrying

    def declare(self, channel: Channel, then: Callable[[Any], None]) -> None:
        create, self._create = self._create, False

        def closed(_: Channel, error: Any) -> None:
            code = getattr(error, "reply_code", 0)
            refused = create and code == _INTERNAL_ERROR and not self._durable
            self._durable |= refused
            self._create = refused or code == _NOT_FOUND
            self._retrying = self._create or (create and code == _PRECONDITION_FAILED)

        channel.add_on_close_callback(closed)
        channel.queue_declare(
            self._name, not create, durable=self._durable, arguments=CLASSIC, callback=then
        )
