"""The broker of one run: the user's, or a private one that lives as long as the run."""

import socket
import time
from collections.abc import Callable
from pathlib import Path

from ams.errors import BrokerError
from ams.rabbit.address import Address
from ams_deploy.broker.private import PrivateBroker, check
from ams_deploy.broker.setup import LOOPBACK, Wishes

PRIVATE_FOLDER = "broker"  # in the store
_RESTART_SECONDS = 5


class RunBroker:
    """`setting` is for `AMS_BROKER`, so that no password is on a command line.

    A private one stays on loopback, unless the run `spans` hosts.
    """

    def __init__(self, given: str, store: Path, say: Callable[[str], None], *, spans: bool) -> None:
        self._say, self._private = say, None
        self._next_look = 0.0
        if given == "private":
            self._private = PrivateBroker(store / PRIVATE_FOLDER)
            self._private.start(Wishes(socket.gethostname() if spans else LOOPBACK, tls=spans))
            self.setting = str(self._private.credentials)
            return
        self.setting = given if "://" in given else str(Path(given).absolute())
        try:
            check(Address.of(given))
        except BrokerError as error:
            if error.final:
                raise
            say(f"{error}; rows wait on the disk until it is up")

    def keep_up(self) -> None:
        if self._private and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 0.5
            if not self._private.running:
                self._say("the private broker ended; starting it again")
                self._next_look += _RESTART_SECONDS
                self._private.launch()

    def stop(self) -> None:
        if self._private:
            self._private.stop()
