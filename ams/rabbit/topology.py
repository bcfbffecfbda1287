"""The exchange and the queues of a namespace. docs/broker.md has the same as a table.

Every message goes through one topic exchange, so that anyone can listen without taking it away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pika.channel import Channel

from ams.data.names import folder_name
from ams.rabbit.queues import CLASSIC, declare_classic
from ams.transport.parts import PART_BYTES

DATA = "data"
CONTROL = "control"
_MODEL, _PARTS = "model.", "parts."

# A stream is read without being emptied, so each rank finds the last model in it, however late.
_MODEL_STREAM_BYTES, _MODEL_SEGMENT_BYTES = 32 << 20, 8 << 20
# A stream drops whole segments, and a segment can overrun its size by a batch of messages.
_OVERRUN_BYTES = 8 << 20


def model_key(domain: str) -> str:
    return _MODEL + folder_name(domain)


def parts_key(domain: str, count: int) -> str:
    """The routing key for the parts of a publication that has `count` of them.

    A stream's size is fixed when it is created, and a late relay reads all of it. So there is one
    stream for each power of two of parts, and small models use a small stream.
    """
    return f"{_PARTS}{1 << (count - 1).bit_length()}.{folder_name(domain)}"


def _stream_arguments(key: str) -> dict[str, Any]:
    kept, segment = _MODEL_STREAM_BYTES, _MODEL_SEGMENT_BYTES
    if key.startswith(_PARTS):
        largest = int(key.split(".")[1]) * PART_BYTES
        kept, segment = 2 * largest + _OVERRUN_BYTES, largest // 4
    return {
        "x-queue-type": "stream",
        "x-max-length-bytes": kept,
        "x-stream-max-segment-size-bytes": segment,
    }


@dataclass(frozen=True)
class Topology:
    """The names of a namespace's exchange and queues, and their declaration."""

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
        on_done: Callable[[], None],
        if_not_classic: Callable[[], None] = lambda: None,
    ) -> None:
        """Declare the exchange and, unless `key` is CONTROL, the key's queue."""

        def done(_: Any) -> None:
            on_done()

        def bind(*_: Any) -> None:
            channel.queue_bind(self.queue(key), self.exchange, key, callback=done)

        def queue(_: Any) -> None:
            name = self.queue(key)
            if key.startswith((_MODEL, _PARTS)):
                arguments = _stream_arguments(key)
                channel.queue_declare(name, durable=True, arguments=arguments, callback=bind)
            else:
                declare_classic(channel, name, bind, if_not_classic)

        after = done if key == CONTROL else queue
        channel.exchange_declare(self.exchange, "topic", durable=True, callback=after)

    def listen(
        self,
        channel: Channel,
        pattern: str,
        on_message: Callable[..., None],
        on_done: Callable[[], None],
    ) -> None:
        """Consume copies of messages. A slow listener loses the oldest and delays no sender."""

        def bind(reply: Any) -> None:
            def consume(_: Any) -> None:
                channel.basic_consume(reply.method.queue, on_message, callback=lambda _: on_done())

            channel.queue_bind(reply.method.queue, self.exchange, pattern, callback=consume)

        def queue() -> None:
            channel.basic_qos(prefetch_count=32)
            limits = CLASSIC | {"x-max-length": 100_000, "x-max-length-bytes": 64 << 20}
            channel.queue_declare("", exclusive=True, arguments=limits, callback=bind)

        self.declare(channel, CONTROL, queue)
