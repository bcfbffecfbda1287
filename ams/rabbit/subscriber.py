"""Receives the domains' publications from their RabbitMQ streams."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from pika.channel import Channel

from ams.errors import FormatError
from ams.rabbit.address import Address
from ams.rabbit.client import ReconnectingClient
from ams.rabbit.topology import Topology, model_key, parts_key
from ams.transport.messages import Publication
from ams.transport.parts import Assembler, Part, decode_announcement

log = logging.getLogger(__name__)


class Subscriber(ReconnectingClient):
    """A consumer of model streams. It holds each domain's newest publication for `hand_out`."""

    def __init__(self, address: Address, topology: Topology) -> None:
        super().__init__(address, quiet=True)
        self._topology = topology
        self._channel: Channel | None = None
        self._following: set[str] = set()  # the routing keys of the streams that are read
        self._assemblers: dict[str, Assembler] = {}
        self._sequences: dict[str, int] = {}
        self._pending: dict[str, Publication] = {}
        self.parts_heard = 0
        self.start()

    def follow(self, domain: str, after: int) -> None:
        """Listen for the domain's publications with a sequence number above `after`."""
        with self.changed:
            self._sequences.setdefault(domain, after)
        self._call_soon(self._subscribe)

    def hand_out(self, take: Callable[[Publication], None]) -> None:
        """Give `take` each new publication. If it raises, that one is offered again next time."""
        with self.changed:
            for domain in list(self._pending):
                take(self._pending[domain])
                del self._pending[domain]

    def _on_channel_open(self, channel: Channel) -> None:
        self._channel = channel
        channel.basic_qos(prefetch_count=8)
        self._subscribe()
        self._mark_ready()

    def _subscribe(self) -> None:
        for domain in list(self._sequences):
            self._read_stream(model_key(domain), domain, "last")

    def _read_stream(self, key: str, domain: str, offset: str) -> None:
        channel = self._channel
        if channel is None or key in self._following:
            return

        def consume() -> None:
            queue, on_message = self._topology.queue(key), partial(self._on_message, domain)
            channel.basic_consume(queue, on_message, arguments={"x-stream-offset": offset})

        self._following.add(key)
        self._topology.declare(channel, key, consume)

    def _on_message(self, domain: str, channel: Channel, method: Any, _: Any, body: bytes) -> None:
        channel.basic_ack(method.delivery_tag)
        try:
            message = decode_announcement(body)
            if message.domain != domain or not self._is_newer(message):
                return
            publication = self._assemble(message) if isinstance(message, Part) else message
        except FormatError as error:
            log.warning("%s: cannot use the published model: %s", domain, error)
            return
        if publication:
            with self.changed:
                self._sequences[domain], self._pending[domain] = publication.sequence, publication

    def _is_newer(self, message: Publication | Part) -> bool:
        return message.sequence > self._sequences[message.domain]

    def _assemble(self, part: Part) -> Publication | None:
        """Add a part of a large publication, and return the publication once it is complete.

        The model's stream carries only the last part. The others are read from the parts' stream.
        """
        self.parts_heard += 1
        self._read_stream(parts_key(part.domain, part.count), part.domain, "first")
        return self._assemblers.setdefault(part.domain, Assembler()).add(part)

    def _on_disconnect(self) -> None:
        self._channel, self._following, self._assemblers = None, set(), {}
