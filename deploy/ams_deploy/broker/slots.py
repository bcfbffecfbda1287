"""Gives each of a store's simultaneous runs a folder of its own for a private broker."""

import itertools
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from ams.errors import StoreError
from ams.store.locks import file_lock
from ams_deploy.broker.local_data import stranded_on
from ams_deploy.broker.setup import DATA_FOLDER

FIRST_FOLDER = "broker"  # in the store; the next are broker-2, broker-3 and so on
_HEARTBEAT_SECONDS = 30.0
_SILENT_SECONDS = 10 * _HEARTBEAT_SECONDS


class BrokerSlot:
    """Exclusive use of the first free broker folder of a store.

    A file lock keeps out runs on this host. Locks may not span hosts, so there is also a claim: a
    symbolic link to the owner's host name, whose modification time is its heartbeat.
    """

    def __init__(self, store: Path, say: Callable[[str], None]) -> None:
        self._stack, self._next_beat = ExitStack(), 0.0
        for number in itertools.count(1):
            self.folder = store / (FIRST_FOLDER if number == 1 else f"{FIRST_FOLDER}-{number}")
            self._claim = self.folder / "claim"
            with ExitStack() as stack, suppress(StoreError, FileExistsError):
                stack.enter_context(file_lock(store, self.folder.name, "another run has it"))
                self._take_claim()
                stack.callback(self._claim.unlink, missing_ok=True)
                if not (host := stranded_on(self.folder)):
                    self._stack = stack.pop_all()
                    return
                say(
                    f"a run that was killed may have left rows in its broker on {host}; the next "
                    f"run there stores them, or delete {self.folder / DATA_FOLDER} to give them up"
                )

    def heartbeat(self) -> None:
        if time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + _HEARTBEAT_SECONDS
            os.utime(self._claim, follow_symlinks=False)

    def release(self) -> None:
        self._stack.close()

    def _take_claim(self) -> None:
        """Raises `FileExistsError` if a live run on another host has it."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            silent = time.time() - self._claim.lstat().st_mtime > _SILENT_SECONDS
            if silent or str(self._claim.readlink()) == socket.gethostname():
                self._claim.unlink()
        self._claim.symlink_to(socket.gethostname())
