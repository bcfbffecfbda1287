"""Publishes persistent messages, and keeps each until the broker confirms it."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pika
from pika.channel import Channel

from ams.rabbit.address import Address
from ams.rabbit.client import ReconnectingClient
from ams.rabbit.spool import Spool
from ams.rabbit.topology import CONTROL, DATA, Topology

log = logging.getLogger(__name__)

MEMORY_BYTES = 8 << 20  # the limit for queued messages, and again for unconfirmed ones
_WINDOW = 1024  # messages that may await their confirm
_PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)


class _OutgoingMessage(NamedTuple):
    """A message that awaits publishing or its confirm."""

    key: str
    body: bytes
    path: Path | None = None  # its file, if it came from the spool
    when_safe: Callable[[], None] = lambda: None


class Publisher(ReconnectingClient):
    """Publishes messages with confirms, and sends unconfirmed ones again after a reconnection.

    With a `spool`, data goes to the disk when memory is full or the broker is down or blocking.
    """

    def __init__(
        self, address: Address, topology: Topology, spool: Spool | None = None, quiet: bool = False
    ) -> None:
        super().__init__(address, quiet=quiet)
        self._topology, self._spool = topology, spool
        self._waiting: deque[_OutgoingMessage] = deque()
        self._waiting_bytes = 0
        self._unconfirmed: dict[int, _OutgoingMessage] = {}
        self._unconfirmed_bytes = 0
        self._channel: Channel | None = None
        self._declared: set[str] = set()
        self._declaring = self._blocked = self._diverted = False
        self._tag = 0
        self.connections = 0
        self.start()

    def put(self, key: str, body: bytes, when_safe: Callable[[], None] = lambda: None) -> None:
        """Queue a message without waiting for the network.

        `when_safe` is called, on any thread, once the broker or the spool has the message. Raises
        `OSError` if the spool is needed and fails.
        """
        with self.changed:
            full = self._waiting_bytes + len(body) > MEMORY_BYTES
            if self._spool is None or not (full or self.outage or self._diverted):
                self._enqueue(_OutgoingMessage(key, body, None, when_safe))
            else:
                self._spool.put(body)
                when_safe()
        self._call_soon(self._publish_pending)

    @property
    def outage(self) -> str:
        """Why the broker takes nothing at present, or an empty string."""
        if self._blocked:
            return f"the broker {self.address} is short of memory or disk, and blocks"
        return str(self.problem or "")

    @property
    def held_bytes(self) -> int:
        """The size of the messages in memory that the broker has not confirmed."""
        with self.changed:
            return self._waiting_bytes + self._unconfirmed_bytes

    def flush(self, seconds: float) -> bool:
        """Wait up to `seconds` for every message to be confirmed, and return whether all were."""

        def empty() -> bool:
            return not (self._waiting or self._unconfirmed or self._spool)

        with self.changed:
            self.changed.wait_for(lambda: (self.ready and empty()) or self.unreachable, seconds)
            return empty()

    def divert_to_spool(self) -> None:
        """Disconnect, and write the unconfirmed messages and all later ones to the spool."""
        super().close()
        with self.changed:
            self._diverted = True
            self._on_disconnect()

    def close(self) -> None:
        self.divert_to_spool()
        if self._spool is not None:
            self._spool.close()

    def _enqueue(self, message: _OutgoingMessage) -> None:
        self._waiting.append(message)
        self._waiting_bytes += len(message.body)

    def _on_channel_open(self, channel: Channel) -> None:
        def confirming(_: Any) -> None:
            with self.changed:
                self._channel = channel
                self.connections += 1
                if self._spool is not None:
                    self._spool.adopt()
                self._mark_ready()
            self._publish_pending()

        channel.connection.add_on_connection_blocked_callback(partial(self._set_blocked, True))
        channel.connection.add_on_connection_unblocked_callback(partial(self._set_blocked, False))
        channel.add_on_return_callback(self._on_refusal)
        channel.confirm_delivery(self._on_confirm, confirming)

    def _set_blocked(self, blocked: bool, *_: Any) -> None:
        with self.changed:
            self._blocked = blocked
            if blocked:
                log.warning("%s", self.outage)
                self._spill()
        self._publish_pending()

    def _publish_pending(self) -> None:
        with self.changed:
            while (
                (channel := self._channel)
                and channel.is_open
                and not (self._blocked or self._declaring)
                and len(self._unconfirmed) < _WINDOW
                and self._unconfirmed_bytes < MEMORY_BYTES
                and (self._waiting or self._spool)
            ):
                key = self._waiting[0].key if self._waiting else DATA
                if key not in self._declared:
                    self._declaring = True
                    self._topology.declare(channel, key, partial(self._on_declared, key))
                elif message := self._next():
                    self._tag += 1
                    self._unconfirmed[self._tag] = message
                    self._unconfirmed_bytes += len(message.body)
                    exchange, mandatory = self._topology.exchange, key != CONTROL
                    channel.basic_publish(exchange, key, message.body, _PERSISTENT, mandatory)
                else:
                    return

    def _next(self) -> _OutgoingMessage | None:
        if self._waiting:
            self._waiting_bytes -= len(self._waiting[0].body)
            return self._waiting.popleft()
        spooled = self._spool.take() if self._spool else None
        return _OutgoingMessage(DATA, spooled[1], spooled[0]) if spooled else None

    def _on_declared(self, key: str) -> None:
        self._declared.add(key)
        self._declaring = False
        self._publish_pending()

    def _on_confirm(self, frame: Any) -> None:
        if isinstance(frame.method, pika.spec.Basic.Nack):
            self._on_refusal()
        with self.changed:
            if self._channel is None:
                return
            last = frame.method.delivery_tag  # confirms can come out of order
            for tag in (
                [t for t in self._unconfirmed if t <= last] if frame.method.multiple else [last]
            ):
                if message := self._unconfirmed.pop(tag, None):
                    self._unconfirmed_bytes -= len(message.body)
                    if message.path and self._spool:
                        self._spool.remove(message.path)
                    message.when_safe()
            self.changed.notify_all()
        self._publish_pending()

    def _on_refusal(self, *_: Any) -> None:
        """Reconnect after a returned or rejected message.

        The broker also confirms a message that it returns, so later confirms prove nothing.
        """
        self._channel = None
        self._disconnect()

    def _on_disconnect(self) -> None:
        for message in self._unconfirmed.values():
            if message.path and self._spool:
                self._spool.give_back(message.path)
            else:
                self._enqueue(message)
        self._channel, self._unconfirmed, self._declared = None, {}, set()
        self._tag = self._unconfirmed_bytes = 0
        self._declaring = self._blocked = False
        self._spill()

    def _spill(self) -> None:
        with suppress(OSError):
            while self._spool is not None and self._waiting:
                self._spool.put(self._waiting[0].body)
                message = self._waiting.popleft()
                self._waiting_bytes -= len(message.body)
                message.when_safe()
