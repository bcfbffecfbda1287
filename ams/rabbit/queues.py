"""Declares queues that may exist already with other flags."""

from collections.abc import Callable
from typing import Any

from pika.channel import Channel
from pika.exceptions import ChannelClosedByBroker

from ams.errors import InputError

_NOT_FOUND, _PRECONDITION_FAILED, _INTERNAL_ERROR = 404, 406, 541

# A virtual host's default may be a quorum queue, which drops a message after 20 deliveries.
CLASSIC: dict[str, Any] = {"x-queue-type": "classic"}


def declare_classic(
    channel: Channel, name: str, on_done: Callable[..., None], if_not_classic: Callable[[], None]
) -> None:
    """Declare a durable classic queue, or accept an existing queue of another type.

    The broker refuses a mismatched declaration by closing the channel, so it is tried on a spare
    one.
    """

    def declare(on: Channel, declared: Callable[..., None]) -> None:
        on.queue_declare(name, durable=True, arguments=CLASSIC, callback=declared)

    def closed(_: Channel, reason: Exception) -> None:
        if not channel.is_open:
            return
        if not isinstance(reason, ChannelClosedByBroker):
            on_done()
        elif "x-queue-type" in reason.reply_text:
            if_not_classic()
            on_done()
        else:
            declare(channel, on_done)  # the client reports the errors of its own channel

    def opened(spare: Channel) -> None:
        spare.add_on_close_callback(closed)
        declare(spare, lambda _: spare.close())

    channel.connection.channel(on_open_callback=opened)


class NamedQueue:
    """Declares a queue that the user has named, and that other programs may also declare.

    An existing queue is accepted with whatever flags it has. A missing one is created with AMQP's
    defaults, as those programs will declare it, or durable if the broker allows nothing else. Each
    failed step closes the connection, and the next connection tries the next step.
    """

    def __init__(self, name: str) -> None:
        if len(name.encode(errors="replace")) > 255:
            raise InputError(f"a queue's name has at most 255 bytes, but got {name[:60]!r}")
        self._name = name
        self._create = self._durable = self._retrying = False

    def is_retrying(self) -> bool:
        """Whether the last connection ended because of a failed step that has a successor."""
        retrying, self._retrying = self._retrying, False
        return retrying

    def declare(self, channel: Channel, on_done: Callable[[Any], None]) -> None:
        create, self._create = self._create, False

        def closed(_: Channel, error: Any) -> None:
            code = getattr(error, "reply_code", 0)
            refused = create and code == _INTERNAL_ERROR and not self._durable
            self._durable |= refused
            self._create = refused or code == _NOT_FOUND
            self._retrying = self._create or (create and code == _PRECONDITION_FAILED)

        channel.add_on_close_callback(closed)
        channel.queue_declare(
            self._name, not create, durable=self._durable, arguments=CLASSIC, callback=on_done
        )
