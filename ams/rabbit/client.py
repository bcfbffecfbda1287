"""A connection that keeps itself up, on a thread of its own."""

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

MAX_BACK_OFF_SECONDS = 5.0
_STEADY_SECONDS = 5.0
_GOODBYE_SECONDS = 2.0


def back_off(failures: int, jitter: float) -> float:
    """The wait before the next attempt. `jitter`, from 0 to 1, keeps ranks from coming at once."""
    return min(MAX_BACK_OFF_SECONDS, 0.1 * 2.0 ** min(failures, 10)) * (1 + jitter) / 2


def explain(address: Address, error: BaseException) -> BrokerError:
    """One line for an error of pika's, which nests its causes in its repr."""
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


class Client(ABC):
    """Subclasses set up a channel in `_opened`. All that touches it runs on the client's thread."""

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
        """Raise unless the channel is up in time. A broker never yet reached gets one attempt."""
        with self.changed:
            self.changed.wait_for(lambda: self.ready or self.unreachable, seconds)
            if not self.ready:
                raise self.problem or BrokerError(f"the broker {self.address} does not answer")

    @property
    def unreachable(self) -> bool:
        return bool(self.problem) and not self.was_ready

    def close(self) -> None:
        self._closing.set()
        self._soon(self._hang_up)
        self._thread.join(2 * _GOODBYE_SECONDS)

    @abstractmethod
    def _opened(self, channel: Channel) -> None:
        """Set the channel up, and then call `_now_ready`."""

    @abstractmethod
    def _lost(self) -> None:
        """Forget the channel, if there was one. `changed` is held."""

    def _ended_as_planned(self) -> bool:
        """Whether the end of the last connection was a step of setting up, and so no problem."""
        return False

    def _now_ready(self) -> None:
        with self.changed:
            if self.problem and not self._quiet:
                log.info("connected to the broker %s", self.address)
            self.ready = self.was_ready = True
            self.problem = None
            self.changed.notify_all()

    def _soon(self, work: Callable[[], None]) -> None:
        """From any thread: run `work` on the client's, unless the connection ends first."""
        with self.changed:
            if self._connection:
                self._connection.ioloop.add_callback_threadsafe(work)

    def _hang_up(self, *_: Any) -> None:
        if connection := self._connection:
            with suppress(AMQPError):
                connection.close()
            # A broker that blocks its publishers does not answer the goodbye.
            connection.ioloop.call_later(_GOODBYE_SECONDS, connection.ioloop.stop)

    def _run(self) -> None:
        failures, jitter, reported = 0, random.SystemRandom(), ""
        with quiet_floats():  # a thread inherits the traps of the one that started it
            while not self._closing.is_set():
                began = time.monotonic()
                problem = explain(self.address, self._converse())
                planned = self._ended_as_planned()
                with self.changed:
                    steady = self.ready and time.monotonic() - began > _STEADY_SECONDS
                    self.ready, self.problem = False, None if planned else problem
                    self._lost()
                    self.changed.notify_all()
                failures = 0 if steady else failures + 1
                news = steady or not reported or (problem.final and str(problem) != reported)
                if news and not (planned or self._quiet or self._closing.is_set()):
                    log.warning("%s; trying again", problem)
                    reported = str(problem)
                self._closing.wait(back_off(failures, jitter.random()))

    def _converse(self) -> BaseException:
        """One connection, from its start to the error that ends it."""
        errors: list[BaseException] = []

        def ended(connection: Any, error: BaseException) -> None:
            errors.append(error)
            connection.ioloop.stop()

        def channel_closed(_: Channel, error: BaseException) -> None:
            errors.append(error)
            self._hang_up()

        def opened(connection: Any) -> None:
            channel = connection.channel(on_open_callback=self._opened)
            channel.add_on_close_callback(channel_closed)
            channel.add_on_cancel_callback(self._hang_up)  # a queue was deleted

        connection = None
        try:
            connection = pika.SelectConnection(self._parameters, opened, ended, ended)
            with self.changed:
                self._connection = connection
            if self._closing.is_set():
                self._hang_up()
            connection.ioloop.start()
        except Exception as error:  # whatever it is, the answer is a new connection
            errors.append(error)
        with self.changed:
            self._connection = None
        if connection:
            connection.ioloop.close()
        return errors[0] if errors else TimeoutError()
