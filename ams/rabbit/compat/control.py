"""The queues and exchanges through which the services of LLNL AMS talk."""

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
from ams.rabbit.client import Client
from ams.rabbit.queues import NamedQueue

log = logging.getLogger(__name__)

CONTROL_PANEL = "control-panel"
_ANSWER_SECONDS = 20.0
_MAX_BYTES = 1 << 20


def requests_in(body: bytes) -> list[Any]:
    """A message holds one request or an array of them. What is not JSON holds none."""
    try:
        data = json.loads(body[:_MAX_BYTES])
    except (ValueError, RecursionError):
        log.warning("ignoring a message that is not JSON: %r", body[:60])
        return []
    return data if isinstance(data, list) else [data]


@dataclass(frozen=True)
class Route:
    """A queue, or else a fanout exchange, for which `key` is only a label."""

    key: str = ""
    exchange: str = ""


class _Line(Client):
    """A channel on which the route exists."""

    def __init__(self, address: Address, route: Route) -> None:
        super().__init__(address, quiet=True)
        self._route, self._queue = route, NamedQueue(route.key)

    def _ended_as_planned(self) -> bool:
        return self._queue.takes_next_step()

    def _opened(self, channel: Channel) -> None:
        def declared(_: Any) -> None:
            self._use(channel)

        if exchange := self._route.exchange:
            # Their ranks declare the exchange for models, with flags that must not be repeated.
            passive = exchange != CONTROL_PANEL
            channel.exchange_declare(exchange, "fanout", passive, callback=declared)
        else:
            self._queue.declare(channel, declared)

    @abstractmethod
    def _use(self, channel: Channel) -> None:
        """Do the work, and then call `_now_ready`."""

    def _lost(self) -> None:
        """Nothing is kept of a channel."""


class Receiver(_Line):
    """Calls `hear(request)`, on its own thread, for each request that comes by a route."""

    def __init__(self, address: Address, route: Route, hear: Callable[[Any], None]) -> None:
        super().__init__(address, route)
        self._hear = hear
        self.start()

    def _use(self, channel: Channel) -> None:
        def consume(queue: str) -> None:
            channel.basic_qos(prefetch_count=32)
            channel.basic_consume(queue, self._deliver, callback=lambda _: self._now_ready())

        def bind(reply: Any) -> None:
            queue = reply.method.queue
            channel.queue_bind(queue, self._route.exchange, "", callback=lambda _: consume(queue))

        if self._route.exchange:
            channel.queue_declare("", exclusive=True, callback=bind)
        else:
            consume(self._route.key)

    def _deliver(self, channel: Channel, method: Any, _: Any, body: bytes) -> None:
        for request in requests_in(body):
            self._hear(request)
        channel.basic_ack(method.delivery_tag)


def on_terminate(address: Address, stop: threading.Event) -> Receiver:
    """Set `stop` when `terminate` is broadcast on their control panel."""

    def hear(request: Any) -> None:
        if isinstance(request, dict) and request.get("request_type") == "terminate":
            stop.set()

    return Receiver(address, Route(exchange=CONTROL_PANEL), hear)


class _Sender(_Line):
    """Is ready once the broker has confirmed its message."""

    def __init__(self, address: Address, route: Route, body: bytes) -> None:
        super().__init__(address, route)
        self._body = body
        self.start()

    def _use(self, channel: Channel) -> None:
        def confirmed(frame: Any) -> None:
            if isinstance(frame.method, pika.spec.Basic.Ack):
                self._now_ready()

        def publish(_: Any) -> None:
            channel.basic_publish(self._route.exchange, self._route.key, self._body)

        if not self.was_ready:
            channel.confirm_delivery(confirmed, publish)


def send(address: Address, route: Route, body: bytes) -> None:
    """Publish one message, and wait for the broker's confirm."""
    with closing(_Sender(address, route, body)) as sender:
        try:
            sender.wait_until_ready(_ANSWER_SECONDS)
        except BrokerError as error:
            if route.exchange and "NOT_FOUND" in str(error):
                raise BrokerError(
                    f"the broker {address} has no exchange {route.exchange!r}, so nobody listens"
                ) from None
            raise
