"""Control messages over RabbitMQ: notices of new data, `terminate`, jobs and new models."""

import json
import logging
from collections.abc import Callable
from typing import Any

from pika.channel import Channel

from ams.errors import BrokerError
from ams.rabbit.address import Address
from ams.rabbit.client import ReconnectingClient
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
    """Parse a JSON object that has a `type`. Any other body gets the type "unknown"."""
    try:
        message = json.loads(body[:_MAX_CONTROL_BYTES], parse_constant=str)
    except (ValueError, RecursionError):
        message = None
    if isinstance(message, dict) and isinstance(message.get("type"), str):
        return message
    return {"type": "unknown", "text": body[:200].decode(errors="replace")}


class Listener(ReconnectingClient):
    """A tap that receives copies of the messages whose routing keys match `pattern`.

    It calls `on_message(routing_key, body)` on its own thread.
    """

    def __init__(
        self,
        address: Address,
        topology: Topology,
        pattern: str,
        on_message: Callable[[str, bytes], None],
    ) -> None:
        super().__init__(address, quiet=True)
        self._topology, self._pattern, self._on_message = topology, pattern, on_message
        self.start()

    def _on_channel_open(self, channel: Channel) -> None:
        self._topology.listen(channel, self._pattern, self._deliver, self._mark_ready)

    def _deliver(self, channel: Channel, method: Any, _: Any, body: bytes) -> None:
        self._on_message(method.routing_key, body)
        channel.basic_ack(method.delivery_tag)

    def _on_disconnect(self) -> None:
        """The queue was exclusive, so the broker has deleted it."""


class RabbitControl:
    """The `Control` interface of a stager or an orchestrator, over RabbitMQ.

    `handlers` maps a message's type to a callback. `on_job` gets each message of the type `JOB`,
    not yet validated. Both are called on the listener's thread.
    """

    def __init__(
        self,
        address: Address,
        topology: Topology,
        handlers: dict[str, Callable[[], None]],
        on_job: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        def on_message(_: str, body: bytes) -> None:
            message = decode_control(body)
            if handler := handlers.get(message["type"]):
                handler()
            elif on_job and message["type"] == JOB:
                on_job(message)

        self._publisher = Publisher(address, topology, quiet=True)
        self._listener = Listener(address, topology, CONTROL, on_message)
        self._announced: dict[str, tuple[int, int]] = {}

    def connect(self, *, must: bool) -> None:
        """Wait for the first attempt to connect.

        A refused login always raises. An unreachable broker raises only if `must`.
        """
        try:
            for client in (self._publisher, self._listener):
                client.wait_until_ready(_CONNECT_SECONDS)
        except BrokerError as error:
            if must or error.final:
                raise
            log.warning("%s; trying again", error)

    def notify(self, domain: str, rows: int) -> None:
        if self._publisher.ready:  # a notice is only a hint, so none is kept for later
            notice = {"type": NEW_DATA, "domain": domain, "rows": rows}
            self._publisher.put(CONTROL, json.dumps(notice).encode())

    def announced(self, domain: str) -> int:
        # After a reconnection every model is announced again, since the broker may have lost it.
        connection, sequence = self._announced.get(domain, (0, 0))
        return sequence if connection == self._publisher.connections else 0

    def announce(self, publication: Publication) -> None:
        domain, publisher = publication.domain, self._publisher
        repeated = self._announced.get(domain, (0, 0))[1] == publication.sequence
        # A repeated announcement waits until the publisher's memory has drained, so that copies do
        # not pile up while connections keep failing.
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
