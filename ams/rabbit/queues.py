"""A queue that a user names, which other programs may declare too."""

from collections.abc import Callable
from typing import Any

from pika.channel import Channel

from ams.errors import InputError

_NOT_FOUND, _PRECONDITION_FAILED, _INTERNAL_ERROR = 404, 406, 541


class NamedQueue:
    """Takes the queue with whatever flags it has.

    A missing one is made with AMQP's defaults, which is how those programs will declare it, or
    durable if the broker allows no other kind. Each step that fails costs a connection.
    """

    def __init__(self, name: str) -> None:
        if len(name.encode(errors="replace")) > 255:
            raise InputError(f"a queue's name has at most 255 bytes, but got {name[:60]!r}")
        self._name = name
        self._create = self._durable = False
        self.retrying = False  # whether the last connection ended only to take the next step

    def declare(self, channel: Channel, then: Callable[[Any], None]) -> None:
        create, self._create, self.retrying = self._create, False, False

        def closed(_: Channel, error: Any) -> None:
            code = getattr(error, "reply_code", 0)
            refused = create and code == _INTERNAL_ERROR and not self._durable
            self._durable |= refused
            self._create = refused or code == _NOT_FOUND
            self.retrying = self._create or (create and code == _PRECONDITION_FAILED)

        channel.add_on_close_callback(closed)
        channel.queue_declare(self._name, not create, durable=self._durable, callback=then)
