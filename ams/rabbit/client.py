"""The base of all RabbitMQ clients: a connection that reconnects, on a thread of its own."""

import logging
import random
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pika
from pika.channel import Channel
from pika.exceptions import AMQPError

from ams.errors import BrokerError
from ams.floats import quiet_floats
from ams.rabbit.address import Address

log = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 5.0
_STABLE_SECONDS = 5.0
_CLOSE_SECONDS = 2.0


def backoff_seconds(failures: int, jitter: float) -> float:
    """The wait before the next attempt to connect: exponential, with a cap.

    `jitter`, from 0 to 1, spreads out the clients that lost their connections together.
    """
    return min(MAX_BACKOFF_SECONDS, 0.1 * 2.0 ** min(failures, 10)) * (1 + jitter) / 2


def to_broker_error(address: Address, error: BaseException) -> BrokerError:
    """Turn an error of pika's into one line. pika nests the causes in the error's repr."""
    text = repr(error)
    if "ACCESS_REFUSED" in text and "Login" in text:
        return BrokerError(f"the broker {address} refused the user name or password", final=True)
    if re.search("NOT_ALLOWED.*vhost", text):
        problem = f"has no virtual host {address.vhost!r} that this user may use"
        return BrokerError(f"the broker {address} {problem}", final=True)
    if found := re.search(r"certificate verify failed: (.*?) \(_ssl", text):
        problem = f"has a certificate that cannot be trusted: {found[1].replace(chr(92), '')}"
        return BrokerError(f"the broker {address} {problem}", final=True)
    if found := re.search(r"(ACCESS_REFUSED|PRECONDITION_FAILED) - [^\"\n]*", text):
        return BrokerError(f"the broker {address} says {found[0]}", final=True)
    cause = re.search(r"(?:Error|error)\(-?\d+, '([^']*)'", text)
    return BrokerError(
        f"no connection to the broker {address}: {cause[1] if cause else text[:200]}"
    )


class ReconnectingClient(ABC):
    """Holds one connection and one channel open, and reconnects after any failure.

    A subclass sets the channel up in `_on_channel_open`. All use of the channel must be on the
    client's thread; other threads go through `_call_soon`.
    """

    def __init__(self, address: Address, *, quiet: bool = False) -> None:
        self.address = address
        self.changed = threading.Condition()  # guards and announces all shared state
        self.ready = False
        self.was_ready = False
        self.problem: BrokerError | None = None
        self._parameters, self._quiet = address.parameters(), quiet
        self._connection: pika.SelectConnection | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ams-broker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wait_until_ready(self, seconds: float) -> None:
        """Wait for the channel, or raise `BrokerError`.

        If the broker has never been reached, the first failed attempt ends the wait.
        """
        with self.changed:
            self.changed.wait_for(lambda: self.ready or self.unreachable, seconds)
            if not self.ready:
                raise self.problem or BrokerError(f"the broker {self.address} does not answer")

    @property
    def unreachable(self) -> bool:
        """Whether an attempt has failed and none has ever succeeded."""
        return bool(self.problem) and not self.was_ready

    def close(self) -> None:
        self._closing.set()
        self._call_soon(self._disconnect)
        self._thread.join(2 * _CLOSE_SECONDS)

    @abstractmethod
    def _on_channel_open(self, channel: Channel) -> None:
        """Set the channel up, and then call `_mark_ready`."""

    @abstractmethod
    def _on_disconnect(self) -> None:
        """Drop the state of the lost channel. The caller holds `changed`."""

    def _disconnect_was_expected(self) -> bool:
        """Whether the last connection ended as a normal step of setting up a queue."""
        return False

    def _mark_ready(self) -> None:
        with self.changed:
            if self.problem and not self._quiet:
                log.info("connected to the broker %s", self.address)
            self.ready = self.was_ready = True
            self.problem = None
            self.changed.notify_all()

    def _call_soon(self, work: Callable[[], None]) -> None:
        """Run `work` on the client's thread, unless the connection ends first. Thread-safe."""
        with self.changed:
            if self._connection:
                self._connection.ioloop.add_callback_threadsafe(work)

    def _disconnect(self, *_: Any) -> None:
        if connection := self._connection:
            with suppress(AMQPError):
                connection.close()
            # A broker that is blocking its publishers never answers the close.
            connection.ioloop.call_later(_CLOSE_SECONDS, connection.ioloop.stop)

    def _run(self) -> None:
        failures, jitter, reported = 0, random.SystemRandom(), ""
        with quiet_floats():  # a thread inherits its parent's floating-point traps
            while not self._closing.is_set():
                began = time.monotonic()
                problem = to_broker_error(self.address, self._run_connection())
                planned = self._disconnect_was_expected()
                with self.changed:
                    stable = self.ready and time.monotonic() - began > _STABLE_SECONDS
                    self.ready, self.problem = False, None if planned else problem
                    self._on_disconnect()
                    self.changed.notify_all()
                failures = 0 if stable else failures + 1
                worth_logging = (
                    stable or not reported or (problem.final and str(problem) != reported)
                )
                if worth_logging and not (planned or self._quiet or self._closing.is_set()):
                    log.warning("%s; trying again", problem)
                    reported = str(problem)
                self._closing.wait(backoff_seconds(failures, jitter.random()))

    def _run_connection(self) -> BaseException:
        """Connect, serve the connection until it ends, and return the error that ended it."""
        errors: list[BaseException] = []

        def ended(connection: Any, error: BaseException) -> None:
            errors.append(error)
            connection.ioloop.stop()

        def channel_closed(_: Channel, error: BaseException) -> None:
            errors.append(error)
            self._disconnect()

        def opened(connection: Any) -> None:
            channel = connection.channel(on_open_callback=self._on_channel_open)
            channel.add_on_close_callback(channel_closed)
            channel.add_on_cancel_callback(self._disconnect)  # a queue was deleted

        connection = None
        try:
            connection = pika.SelectConnection(self._parameters, opened, ended, ended)
            with self.changed:
                self._connection = connection
            if self._closing.is_set():
                self._disconnect()
            connection.ioloop.start()
        except Exception as error:  # any failure is handled by reconnecting
            errors.append(error)
        with self.changed:
            self._connection = None
        if connection:
            connection.ioloop.close()
        return errors[0] if errors else TimeoutError()
