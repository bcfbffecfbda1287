"""What the services say to each other: notices of new data, `terminate`, and models."""

import json
import logging
from collections.abc import Callable
from typing import Any

from pika.channel import Channel

from ams.errors import BrokerError
from ams.rabbit.address import Address
from ams.rabbit.client import Client
from ams.rabbit.publisher import MEMORY_BYTES, Publisher
from ams.rabbit.topology import CONTROL, Topology, model_key, parts_key
from ams.transport.messages import Publication
from ams.transport.parts import split

log = logging.getLogger(__name__)

NEW_DATA = "new_data"
TERMINATE = "terminate"
JOB = "job"

_MAX_CONTROL_BYTES = 1 << 16
_CONNECT_SECONDS = 20.0
_FLUSH_SECONDS = 5.0


def decode_control(body: bytes) -> dict[str, Any]:
    """A control message is a JSON object with a `type`. Anything else is shown as its `text`."""
    try:
        message = json.loads(body[:_MAX_CONTROL_BYTES], parse_constant=str)
    except (ValueError, RecursionError):
        message = None
    if isinstance(message, dict) and isinstance(message.get("type"), str):
        return message
    return {"type": "unknown", "text": body[:200].decode(errors="replace")}


class Listener(Client):
    """Calls `hear(routing key, body)`, on its own thread, with copies of the matching messages."""

    def __init__(
        self, address: Address, topology: Topology, pattern: str, hear: Callable[[str, bytes], None]
    ) -> None:
        super().__init__(address, quiet=True)
        self._topology, self._pattern, self._hear = topology, pattern, hear
        self.start()

    def _opened(self, channel: Channel) -> None:
        self._topology.listen(channel, self._pattern, self._deliver, self._now_ready)

    def _deliver(self, channel: Channel, method: Any, _: Any, body: bytes) -> None:
        self._hear(method.routing_key, body)
        channel.basic_ack(method.delivery_tag)

    def _lost(self) -> None:
        """The queue has gone with the connection."""


class RabbitControl:
    """A `Control`. `reactions` are called, on another thread, for the types that they name.

    `hear_job` gets each message of the type `JOB`, unchecked.
    """

    def __init__(
        self,
        address: Address,
        topology: Topology,
        reactions: dict[str, Callable[[], None]],
        hear_job: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        def hear(_: str, body: bytes) -> None:
            message = decode_control(body)
            if reaction := reactions.get(message["type"]):
                reaction()
            elif hear_job and message["type"] == JOB:
                hear_job(message)

        self._publisher = Publisher(address, topology, quiet=True)
        self._listener = Listener(address, topology, CONTROL, hear)
        self._announced: dict[str, tuple[int, int]] = {}

    def connect(self, *, must: bool) -> None:
        """Wait for the first attempt. A broker that is merely away is an error only if `must`."""
        try:
            for client in (self._publisher, self._listener):
                client.wait_until_ready(_CONNECT_SECONDS)
        except BrokerError as error:
            if must or error.final:
                raise
            log.warning("%s; trying again", error)

    def notify(self, domain: str, rows: int) -> None:
        if self._publisher.ready:  # only a hint, so not worth keeping
            notice = {"type": NEW_DATA, "domain": domain, "rows": rows}
            self._publisher.put(CONTROL, json.dumps(notice).encode())

    def announced(self, domain: str) -> int:
        # After a new connection, all is announced again: the broker may have lost it.
        connection, sequence = self._announced.get(domain, (0, 0))
        return sequence if connection == self._publisher.connections else 0

    def announce(self, publication: Publication) -> None:
        domain, publisher = publication.domain, self._publisher
        repeated = self._announced.get(domain, (0, 0))[1] == publication.sequence
        # A repeat waits its turn, so that copies do not pile up while connections keep failing.
        if not publisher.ready or (repeated and publisher.held_bytes > MEMORY_BYTES):
            return
        *parts, last = split(publication)
        self._announced[domain] = publisher.connections, publication.sequence
        for part in parts:
            publisher.put(parts_key(domain, len(parts) + 1), part)
        publisher.put(model_key(domain), last)

    def close(self) -> None:
        # A large model may take long, so the wait goes on for as long as the broker takes parts.
        while self._publisher.ready:
            held = self._publisher.held_bytes
            if self._publisher.flush(_FLUSH_SECONDS) or self._publisher.held_bytes >= held:
                break
        self._publisher.close()
        self._listener.close()
