"""The exchange and the queues of a namespace. docs/broker.md has the same as a table.

Every message goes through one topic exchange, so that anyone can listen without taking it away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pika.channel import Channel

from ams.domain.names import folder_name
from ams.rabbit.queues import CLASSIC, declare_classic

DATA = "data"
CONTROL = "control"
_MODEL = "model."

# A stream is read without being emptied, so each rank finds the last model in it, however late.
_STREAM = {
    "x-queue-type": "stream",
    "x-max-length-bytes": 32 << 20,
    "x-stream-max-segment-size-bytes": 8 << 20,
}


def model_key(domain: str) -> str:
    return _MODEL + folder_name(domain)


@dataclass(frozen=True)
class Topology:
    namespace: str

    @property
    def exchange(self) -> str:
        return f"ams.{self.namespace}"

    def queue(self, key: str) -> str:
        """The durable queue that keeps the messages with a routing key."""
        return f"{self.exchange}.{key}"

    def declare(
        self,
        channel: Channel,
        key: str,
        then: Callable[[], None],
        if_not_classic: Callable[[], None] = lambda: None,
    ) -> None:
        """Make sure of the exchange and, unless `key` is CONTROL, of the key's queue."""

        def done(_: Any) -> None:
            then()

        def bind(*_: Any) -> None:
            channel.queue_bind(self.queue(key), self.exchange, key, callback=done)

        def queue(_: Any) -> None:
            name = self.queue(key)
            if key.startswith(_MODEL):
                channel.queue_declare(name, durable=True, arguments=_STREAM, callback=bind)
            else:
                declare_classic(channel, name, bind, if_not_classic)

        after = done if key == CONTROL else queue
        channel.exchange_declare(self.exchange, "topic", durable=True, callback=after)

    def listen(
        self, channel: Channel, pattern: str, hear: Callable[..., None], then: Callable[[], None]
    ) -> None:
        """Get copies of messages. A slow listener loses the oldest, and holds up nobody."""

        def bind(reply: Any) -> None:
            def consume(_: Any) -> None:
                channel.basic_consume(reply.method.queue, hear, callback=lambda _: then())

            channel.queue_bind(reply.method.queue, self.exchange, pattern, callback=consume)

        def queue() -> None:
            channel.basic_qos(prefetch_count=32)
            limits = CLASSIC | {"x-max-length": 100_000, "x-max-length-bytes": 64 << 20}
            channel.queue_declare("", exclusive=True, arguments=limits, callback=bind)

        self.declare(channel, CONTROL, queue)
