"""Sends and receives the control messages of the LLNL AMS services."""

import json
import logging
import threading
from abc import abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pika
from pika.channel import Channel

from ams.errors import BrokerError
from ams.rabbit.address import Address
from ams.rabbit.client import ReconnectingClient
from ams.rabbit.queues import NamedQueue

log = logging.getLogger(__name__)

CONTROL_PANEL = "control-panel"
_ANSWER_SECONDS = 20.0
_MAX_BYTES = 1 << 20


def requests_in(body: bytes) -> list[Any]:
    """The requests in a message: one JSON value or an array. Invalid JSON gives none."""
    try:
        data = json.loads(body[:_MAX_BYTES])
    except (ValueError, RecursionError):
        log.warning("ignoring a message that is not JSON: %r", body[:60])
        return []
    return data if isinstance(data, list) else [data]


@dataclass(frozen=True)
class Destination:
    """The queue named `key`, or a fanout `exchange`, which ignores `key`."""

    key: str = ""
    exchange: str = ""


class _DestinationClient(ReconnectingClient):
    """A client that declares its destination before it uses the channel."""

    def __init__(self, address: Address, destination: Destination) -> None:
        super().__init__(address, quiet=True)
        self._destination, self._queue = destination, NamedQueue(destination.key)

    def _disconnect_was_expected(self) -> bool:
        return self._queue.is_retrying()

    def _on_channel_open(self, channel: Channel) -> None:
        def declared(_: Any) -> None:
            self._use(channel)

        if exchange := self._destination.exchange:
            # LLNL AMS ranks declare the exchange for models with flags of their own, so here it is
            # only checked for.
            passive = exchange != CONTROL_PANEL
            channel.exchange_declare(exchange, "fanout", passive, callback=declared)
        else:
            self._queue.declare(channel, declared)

    @abstractmethod
    def _use(self, channel: Channel) -> None:
        """Do the work, and then call `_mark_ready`."""

    def _on_disconnect(self) -> None:
        """There is no channel state to drop."""


class Receiver(_DestinationClient):
    """A consumer that calls `on_request`, on its own thread, for each request that arrives."""

    def __init__(
        self, address: Address, destination: Destination, on_request: Callable[[Any], None]
    ) -> None:
        super().__init__(address, destination)
        self._on_request = on_request
        self.start()

    def _use(self, channel: Channel) -> None:
        def consume(queue: str) -> None:
            channel.basic_qos(prefetch_count=32)
            channel.basic_consume(queue, self._deliver, callback=lambda _: self._mark_ready())

        def bind(reply: Any) -> None:
            queue = reply.method.queue
            channel.queue_bind(
                queue, self._destination.exchange, "", callback=lambda _: consume(queue)
            )

        if self._destination.exchange:
            channel.queue_declare("", exclusive=True, callback=bind)
        else:
            consume(self._destination.key)

    def _deliver(self, channel: Channel, method: Any, _: Any, body: bytes) -> None:
        for request in requests_in(body):
            self._on_request(request)
        channel.basic_ack(method.delivery_tag)


def on_terminate(address: Address, stop: threading.Event) -> Receiver:
    """Set `stop` when `terminate` is broadcast on the exchange `control-panel`."""

    def on_request(request: Any) -> None:
        if isinstance(request, dict) and request.get("request_type") == "terminate":
            stop.set()

    return Receiver(address, Destination(exchange=CONTROL_PANEL), on_request)


class _OneShotSender(_DestinationClient):
    """Publishes one message, and counts as ready once the broker has confirmed it."""

    def __init__(self, address: Address, destination: Destination, body: bytes) -> None:
        super().__init__(address, destination)
        self._body = body
        self.start()

    def _use(self, channel: Channel) -> None:
        def confirmed(frame: Any) -> None:
            if isinstance(frame.method, pika.spec.Basic.Ack):
                self._mark_ready()

        def publish(_: Any) -> None:
            channel.basic_publish(self._destination.exchange, self._destination.key, self._body)

        if not self.was_ready:
            channel.confirm_delivery(confirmed, publish)


def send(address: Address, destination: Destination, body: bytes) -> None:
    """Publish one message, and wait for the broker's confirm."""
    with closing(_OneShotSender(address, destination, body)) as sender:
        try:
            sender.wait_until_ready(_ANSWER_SECONDS)
        except BrokerError as error:
            if destination.exchange and "NOT_FOUND" in str(error):
                raise BrokerError(
                    f"the broker {address} has no exchange {destination.exchange!r}, "
                    "so nobody listens"
                ) from None
            raise
