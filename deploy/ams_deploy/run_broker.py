"""The broker of one run: the user's, or a private one that lives as long as the run."""

import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ams.errors import BrokerError, InputError
from ams.rabbit.address import Address
from ams_deploy.broker import local_data
from ams_deploy.broker.private import PrivateBroker, check, find_server
from ams_deploy.broker.setup import LOOPBACK, BrokerOptions, is_loopback
from ams_deploy.broker.slots import BrokerSlot
from ams_deploy.file_systems import is_shared, kind_of

_RESTART_SECONDS = 5


class RunBroker:
    """Checks the user's broker, or starts a private one and keeps it running.

    `location` is the URL or the credentials file for `AMS_BROKER`, which keeps the password off
    command lines. A private broker listens on loopback, unless the run `spans` hosts.
    """

    def __init__(self, given: str, store: Path, say: Callable[[str], None], *, spans: bool) -> None:
        self._say, self._stack = say, ExitStack()
        self._private: tuple[PrivateBroker, BrokerSlot] | None = None
        self._next_check = 0.0
        if given == "private":
            self.location = str(self._start_private(store, spans=spans).credentials)
            return
        self.location = given if "://" in given else str(Path(given).absolute())
        address = Address.of(given)
        if spans and is_loopback(address.host):
            say(f"the broker {address} is on loopback, where other hosts do not reach it")
        try:
            check(address)
        except BrokerError as error:
            if error.final:
                raise
            say(f"{error}; rows wait on the disk until it is up")

    def ensure_running(self) -> None:
        if self._private and time.monotonic() >= self._next_check:
            broker, slot = self._private
            self._next_check = time.monotonic() + 0.5
            if not broker.running:
                self._say("the private broker ended; starting it again")
                self._next_check += _RESTART_SECONDS
                broker.launch()
            slot.heartbeat()

    def stop(self) -> None:
        self._stack.close()

    def _start_private(self, store: Path, *, spans: bool) -> PrivateBroker:
        find_server()
        host = socket.gethostname() if spans else LOOPBACK
        if spans and is_loopback(host):
            raise InputError(
                f"a private broker would serve several hosts, but the name {host} resolves to "
                "loopback here; start one with `ams broker start --host ADDRESS --tls`, and name "
                "its credentials file as the broker"
            )
        with ExitStack() as stack:
            slot = BrokerSlot(store, self._say)
            stack.callback(slot.release)
            broker = PrivateBroker(slot.folder)
            broker.refuse_if_running()
            # On a local disk the data is safer in the store, which outlasts a restart of the host.
            if spans or is_shared(kind_of(store)):
                local_data.move_to_node(slot.folder)
            stack.callback(local_data.move_back, slot.folder)
            broker.start(BrokerOptions(host, tls=spans))
            stack.callback(broker.stop)
            self._private, self._stack = (broker, slot), stack.pop_all()
        return broker
