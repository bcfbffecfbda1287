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
from ams.rabbit.client import Client
from ams.rabbit.spool import Spool
from ams.rabbit.topology import CONTROL, DATA, Topology

log = logging.getLogger(__name__)

MEMORY_BYTES = 8 << 20  # that may wait in memory, and as much again may await its confirm
_WINDOW = 1024  # messages that may await their confirm
_PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)


class _Parcel(NamedTuple):
    key: str
    body: bytes
    path: Path | None = None  # in the spool
    when_safe: Callable[[], None] = lambda: None


class Publisher(Client):
    """With a spool, data goes to the disk when memory is full or the broker is away or blocked."""

    def __init__(
        self, address: Address, topology: Topology, spool: Spool | None = None, quiet: bool = False
    ) -> None:
        super().__init__(address, quiet=quiet)
        self._topology, self._spool = topology, spool
        self._waiting: deque[_Parcel] = deque()
        self._waiting_bytes = 0
        self._unconfirmed: dict[int, _Parcel] = {}
        self._unconfirmed_bytes = 0
        self._channel: Channel | None = None
        self._declared: set[str] = set()
        self._declaring = self._blocked = self._diverted = False
        self._tag = 0
        self.connections = 0
        self.start()

    def put(self, key: str, body: bytes, when_safe: Callable[[], None] = lambda: None) -> None:
        """Never waits for the network. Raises `OSError` if the spool is needed and fails.

        `when_safe` is called, on any thread, once the broker or the spool has the message.
        """
        with self.changed:
            full = self._waiting_bytes + len(body) > MEMORY_BYTES
            if self._spool is None or not (full or self.outage or self._diverted):
                self._wait_in_memory(_Parcel(key, body, None, when_safe))
            else:
                self._spool.put(body)
                when_safe()
        self._soon(self._pump)

    @property
    def outage(self) -> str:
        """Why the broker takes nothing at present, or an empty string."""
        if self._blocked:
            return f"the broker {self.address} is short of memory or disk, and blocks"
        return str(self.problem or "")

    @property
    def held_bytes(self) -> int:
        """Of the messages in memory that the broker has not confirmed."""
        with self.changed:
            return self._waiting_bytes + self._unconfirmed_bytes

    def flush(self, seconds: float) -> bool:
        """Wait for all to be confirmed, and say whether it was."""

        def empty() -> bool:
            return not (self._waiting or self._unconfirmed or self._spool)

        with self.changed:
            self.changed.wait_for(lambda: (self.ready and empty()) or self.unreachable, seconds)
            return empty()

    def divert_to_spool(self) -> None:
        """Hang up. What is not confirmed goes to the spool, and so does all that follows."""
        super().close()
        with self.changed:
            self._diverted = True
            self._lost()

    def close(self) -> None:
        self.divert_to_spool()
        if self._spool is not None:
            self._spool.close()

    def _wait_in_memory(self, parcel: _Parcel) -> None:
        self._waiting.append(parcel)
        self._waiting_bytes += len(parcel.body)

    def _opened(self, channel: Channel) -> None:
        def confirming(_: Any) -> None:
            with self.changed:
                self._channel = channel
                self.connections += 1
                if self._spool is not None:
                    self._spool.adopt()
                self._now_ready()
            self._pump()

        channel.connection.add_on_connection_blocked_callback(partial(self._set_blocked, True))
        channel.connection.add_on_connection_unblocked_callback(partial(self._set_blocked, False))
        channel.add_on_return_callback(self._refused)
        channel.confirm_delivery(self._confirmed, confirming)

    def _set_blocked(self, blocked: bool, *_: Any) -> None:
        with self.changed:
            self._blocked = blocked
            if blocked:
                log.warning("%s", self.outage)
                self._spill()
        self._pump()

    def _pump(self) -> None:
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
                    self._topology.declare(channel, key, partial(self._is_declared, key))
                elif parcel := self._next():
                    self._tag += 1
                    self._unconfirmed[self._tag] = parcel
                    self._unconfirmed_bytes += len(parcel.body)
                    exchange, mandatory = self._topology.exchange, key != CONTROL
                    channel.basic_publish(exchange, key, parcel.body, _PERSISTENT, mandatory)
                else:
                    return

    def _next(self) -> _Parcel | None:
        if self._waiting:
            self._waiting_bytes -= len(self._waiting[0].body)
            return self._waiting.popleft()
        spooled = self._spool.take() if self._spool else None
        return _Parcel(DATA, spooled[1], spooled[0]) if spooled else None

    def _is_declared(self, key: str) -> None:
        self._declared.add(key)
        self._declaring = False
        self._pump()

    def _confirmed(self, frame: Any) -> None:
        if isinstance(frame.method, pika.spec.Basic.Nack):
            self._refused()
        with self.changed:
            if self._channel is None:
                return
            last = frame.method.delivery_tag  # confirms can come out of order
            for tag in (
                [t for t in self._unconfirmed if t <= last] if frame.method.multiple else [last]
            ):
                if parcel := self._unconfirmed.pop(tag, None):
                    self._unconfirmed_bytes -= len(parcel.body)
                    if parcel.path and self._spool:
                        self._spool.remove(parcel.path)
                    parcel.when_safe()
            self.changed.notify_all()
        self._pump()

    def _refused(self, *_: Any) -> None:
        """A message that no queue took is confirmed too, so trust no more confirms: start over."""
        self._channel = None
        self._hang_up()

    def _lost(self) -> None:
        for parcel in self._unconfirmed.values():
            if parcel.path and self._spool:
                self._spool.give_back(parcel.path)
            else:
                self._wait_in_memory(parcel)
        self._channel, self._unconfirmed, self._declared = None, {}, set()
        self._tag = self._unconfirmed_bytes = 0
        self._declaring = self._blocked = False
        self._spill()

    def _spill(self) -> None:
        with suppress(OSError):
            while self._spool is not None and self._waiting:
                self._spool.put(self._waiting[0].body)
                parcel = self._waiting.popleft()
                self._waiting_bytes -= len(parcel.body)
                parcel.when_safe()
