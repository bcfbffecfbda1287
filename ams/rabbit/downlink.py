"""A stager's consumer of the data queue, which receives frames in bounded memory."""

import logging
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Any

from pika.channel import Channel

from ams.errors import BrokerError
from ams.rabbit.address import Address
from ams.rabbit.client import ReconnectingClient
from ams.rabbit.queues import NamedQueue
from ams.rabbit.topology import DATA, Topology
from ams.transport.interface import Delivery

log = logging.getLogger(__name__)

# RabbitMQ limits deliveries by count alone, so the count follows the size of the messages.
_PREFETCH_BYTES = 64 << 20
_PREFETCH_RANGE = (8, 8192)
_FIRST_PREFETCH = 64
_INBOX_BYTES = 32 << 20
_OUTAGE_SECONDS = 20.0


class RabbitDownlink(ReconnectingClient):
    """The `Downlink` over RabbitMQ. It reads `queue`, by default the namespace's data queue."""

    def __init__(self, address: Address, topology: Topology, queue: str | None = None) -> None:
        super().__init__(address)
        self._topology, self._queue = topology, queue or topology.queue(DATA)
        self._named = NamedQueue(self._queue)
        self._channel: Channel | None = None
        self._consumer = ""
        self._epoch = 0  # counts channels: a delivery tag is valid only on its own
        self._inbox: deque[Delivery] = deque()
        self._inbox_bytes = 0
        self._unacknowledged: deque[int] = deque()
        self._sampled = (0, 0)
        self.window = _FIRST_PREFETCH
        self.start()

    def receive(self) -> Iterator[Delivery]:
        with self.changed:
            if self.problem and self.problem.final and not self.was_ready:
                raise self.problem
            taken, self._inbox, self._inbox_bytes = self._inbox, deque(), 0
            self.changed.notify_all()
        while taken:
            yield taken.popleft()

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        self._call_soon(partial(self._acknowledge, set(tags)))

    def waiting(self) -> int:
        deadline = time.monotonic() + _OUTAGE_SECONDS
        counts: list[int] = []
        # Ask twice: deliveries that were under way at the first answer precede the second.
        while len(counts) < 2 and self._inbox_bytes < _INBOX_BYTES:
            self.wait_until_ready(deadline - time.monotonic())
            with self.changed:
                asked, epoch = len(counts), self._epoch
                self._call_soon(partial(self._count, counts))
                while len(counts) == asked and epoch == self._epoch:
                    if self._inbox_bytes >= _INBOX_BYTES:
                        break
                    if not self.changed.wait(_OUTAGE_SECONDS):
                        raise BrokerError(f"the broker {self.address} does not answer")
        return (counts[-1] if counts else self.window) + len(self._inbox)

    def close(self) -> None:
        with self.changed:
            self._closing.set()
            self.changed.notify_all()
        super().close()

    def _on_channel_open(self, channel: Channel) -> None:
        def consume(*_: Any) -> None:
            self._channel = channel
            self._consume()

        if self._queue == self._topology.queue(DATA):
            self._topology.declare(channel, DATA, consume, self._warn_of_type)
        else:
            self._named.declare(channel, consume)

    def _disconnect_was_expected(self) -> bool:
        return self._named.is_retrying()

    def _warn_of_type(self) -> None:
        log.warning(
            "%s is not a classic queue. A quorum queue drops a frame after 20 deliveries: drain "
            "and delete it, or give it a policy with a delivery-limit of -1",
            self._queue,
        )

    def _consume(self, *_: Any) -> None:
        if channel := self._channel:
            channel.basic_qos(prefetch_count=self.window, callback=lambda _: None)
            self._consumer = channel.basic_consume(
                self._queue, self._deliver, callback=lambda _: self._mark_ready()
            )

    def _deliver(self, _: Channel, method: Any, __: Any, body: bytes) -> None:
        self._unacknowledged.append(method.delivery_tag)
        with self.changed:
            self._inbox.append(Delivery((self._epoch, method.delivery_tag), body))
            self._inbox_bytes += len(body)
            # Back pressure: while this thread waits it does not read the socket, so the broker
            # stops sending.
            while self._inbox_bytes >= _INBOX_BYTES and not self._closing.is_set():
                self.changed.notify_all()
                self.changed.wait(1)
        count, size = self._sampled = (self._sampled[0] + 1, self._sampled[1] + len(body))
        if count >= self.window or size >= _PREFETCH_BYTES:
            self._sampled = (0, 0)
            self._adjust_prefetch(_PREFETCH_BYTES * count // (size + 1))

    def _adjust_prefetch(self, fitting: int) -> None:
        """Restart the consumer with a new prefetch count, if that differs by a factor of 2."""
        fitting = max(_PREFETCH_RANGE[0], min(fitting, _PREFETCH_RANGE[1]))
        if self._channel and self._consumer and not self.window / 2 < fitting < self.window * 2:
            self.window, consumer, self._consumer = fitting, self._consumer, ""
            self.ready = False  # the queue's count misleads until the new consumer is registered
            self._channel.basic_cancel(consumer, self._consume)

    def _acknowledge(self, tags: set[Hashable]) -> None:
        channel, open_tags, last = self._channel, self._unacknowledged, 0
        if not (channel and channel.is_open):
            return
        while open_tags and (self._epoch, open_tags[0]) in tags:
            last = open_tags.popleft()
            tags.remove((self._epoch, last))
        if last:
            channel.basic_ack(last, multiple=True)
        for tag in [tag for tag in open_tags if (self._epoch, tag) in tags] if tags else []:
            open_tags.remove(tag)
            channel.basic_ack(tag)

    def _count(self, counts: list[int]) -> None:
        def answered(reply: Any) -> None:
            with self.changed:
                counts.append(reply.method.message_count)
                self.changed.notify_all()

        if self._channel and self._channel.is_open:
            self._channel.queue_declare(self._queue, passive=True, callback=answered)

    def _on_disconnect(self) -> None:
        self._channel, self._consumer, self._epoch = None, "", self._epoch + 1
        self._unacknowledged.clear()
