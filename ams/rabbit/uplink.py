"""A rank's end: frames to the data queue, and models from their streams."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from pika.channel import Channel

from ams.errors import FormatError
from ams.rabbit.address import Address
from ams.rabbit.client import Client
from ams.rabbit.publisher import Publisher
from ams.rabbit.spool import Spool
from ams.rabbit.topology import DATA, Topology, model_key, parts_key
from ams.settings import Mode, Settings
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication
from ams.transport.parts import Assembler, Part, decode_announcement

log = logging.getLogger(__name__)

_FROZEN_SECONDS = 10.0


class _Subscriber(Client):
    """Keeps the newest publication of each domain that was asked for."""

    def __init__(self, address: Address, topology: Topology) -> None:
        super().__init__(address, quiet=True)
        self._topology = topology
        self._channel: Channel | None = None
        self._following: set[str] = set()  # the routing keys of the streams that are read
        self._assemblers: dict[str, Assembler] = {}
        self._parts_heard = 0
        self.newest: dict[str, Publication | None] = {}
        self.start()

    def follow(self, domain: str, known: Publication | None) -> None:
        with self.changed:
            self.newest[domain] = known
        self._soon(self._subscribe)

    def wait_for_model(self, domain: str) -> None:
        """Wait for a domain's first publication, and for longer while parts keep coming."""
        with self.changed:
            heard = -1
            while heard != self._parts_heard:
                heard = self._parts_heard
                if self.changed.wait_for(
                    lambda: self.newest[domain] or self.unreachable, _FROZEN_SECONDS
                ):
                    return

    def _opened(self, channel: Channel) -> None:
        self._channel = channel
        channel.basic_qos(prefetch_count=8)
        self._subscribe()
        self._now_ready()

    def _subscribe(self) -> None:
        for domain in list(self.newest):
            self._read_stream(model_key(domain), domain, "last")

    def _read_stream(self, key: str, domain: str, offset: str) -> None:
        channel = self._channel
        if channel is None or key in self._following:
            return

        def consume() -> None:
            queue, hear = self._topology.queue(key), partial(self._hear, domain)
            channel.basic_consume(queue, hear, arguments={"x-stream-offset": offset})

        self._following.add(key)
        self._topology.declare(channel, key, consume)

    def _hear(self, domain: str, channel: Channel, method: Any, _: Any, body: bytes) -> None:
        channel.basic_ack(method.delivery_tag)
        try:
            message = decode_announcement(body)
            if message.domain != domain or not self._is_news(message):
                return
            publication = self._assemble(message) if isinstance(message, Part) else message
        except FormatError as error:
            log.warning("%s: cannot use the published model: %s", domain, error)
            return
        if publication:
            with self.changed:
                self.newest[domain] = publication
                self.changed.notify_all()

    def _is_news(self, message: Publication | Part) -> bool:
        known = self.newest[message.domain]
        return message.sequence > (known.sequence if known else 0)

    def _assemble(self, part: Part) -> Publication | None:
        """The model's stream has only the last part, which leads to the stream of the others."""
        self._parts_heard += 1
        self._read_stream(parts_key(part.domain, part.count), part.domain, "first")
        return self._assemblers.setdefault(part.domain, Assembler()).add(part)

    def _lost(self) -> None:
        self._channel, self._following, self._assemblers = None, set(), {}


class RabbitUplink:
    """An `Uplink`. It publishes and listens on two connections, since an alarm blocks the first."""

    def __init__(self, settings: Settings) -> None:
        address, topology = Address.of(settings.broker), Topology(settings.namespace)
        self._settings = settings
        self._spool = Spool(settings.spool / settings.namespace, settings.spool_bytes)
        self._publisher = Publisher(address, topology, self._spool)
        self._subscriber = _Subscriber(address, topology)
        self._told: dict[str, Publication | None] = {}

    def send(self, frame: bytes) -> None:
        self._publisher.put(DATA, frame)

    def news(self, domains: Sequence[str]) -> list[str]:
        told, self._told = self._told, dict(self._subscriber.newest)
        return [name for name in domains if name not in told or told[name] is not self._told[name]]

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        if domain not in self._subscriber.newest:
            self._follow(domain)
        publication = self._subscriber.newest[domain]
        return publication if publication and publication.sequence > after else None

    def close(self, seconds: float) -> None:
        self._publisher.flush(seconds)
        self._publisher.close()
        self._subscriber.close()
        if len(self._spool):
            log.warning(
                "%d frames could not be delivered and wait in %s; the next run sends them, or "
                "`ams import` stores them",
                *(len(self._spool), self._spool.root),
            )

    def _follow(self, domain: str) -> None:
        """Start from the store's model, if this rank can see the store."""
        subscriber, store, stored = self._subscriber, self._settings.store, None
        try:
            stored = DirectoryTransport(store).latest(domain) if store else None
        finally:
            subscriber.follow(domain, stored)
        if self._settings.mode is Mode.FROZEN:  # it asks only once, so it waits for the answer
            subscriber.wait_for_model(domain)
