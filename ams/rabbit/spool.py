"""Frames on the disk, while the broker cannot take them."""

import fcntl
import os
import random
import socket
import threading
import time
import uuid
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from ams.floats import quiet_floats
from ams.transport.directory import FrameWriter

MAX_LIVE_PROBES = 16  # all live relays miss a dead folder with a chance of about exp(-16)
_HEARTBEAT_SECONDS = 30.0
# Physics that holds the GIL delays a heartbeat, and the hosts' clocks differ.
_SILENT_SECONDS = 10 * _HEARTBEAT_SECONDS


class Spool:
    """Each process has a folder, locked while it lives. A later one takes over what is left.

    A lock may not be visible from another host. So until its owner ends, the lock file also holds
    the name of the owner's host, and its modification time is the owner's heartbeat.
    """

    def __init__(self, root: Path) -> None:
        self.root, self._host = root, socket.gethostname()
        self._folder = root / uuid.uuid4().hex
        self._writer = FrameWriter(self._folder)
        self._lock: ExitStack | None = None
        self._waiting: deque[Path] = deque()
        self._sizes: dict[Path, int] = {}
        self.held_bytes = 0

    def __len__(self) -> int:
        """Frames that are not yet removed, taken or not."""
        return len(self._sizes)

    def put(self, frame: bytes) -> None:
        self._own_folder()
        self._note(self._writer.write(frame), len(frame))

    def take(self) -> tuple[Path, bytes] | None:
        """The oldest frame that is waiting. It stays on the disk until `remove`."""
        while self._waiting:
            path = self._waiting.popleft()
            try:
                return path, path.read_bytes()
            except OSError:  # another process has taken this one for dead, and adopted the frame
                self.held_bytes -= self._sizes.pop(path)
        return None

    def give_back(self, path: Path) -> None:
        self._waiting.append(path)

    def remove(self, path: Path) -> None:
        self.held_bytes -= self._sizes.pop(path)
        with suppress(OSError):
            path.unlink()

    def adopt(self) -> None:
        """Take over the frames of processes that have ended.

        After an outage each node of a run has a folder. So each looks at only a few live ones, in
        an order of its own, and together they find the dead.
        """
        folders, live = [folder for folder in self.root.glob("*") if folder != self._folder], 0
        random.SystemRandom().shuffle(folders)
        for folder in folders:
            try:
                self._take_over(folder)
            except BlockingIOError:
                if (live := live + 1) == MAX_LIVE_PROBES:
                    return
            except OSError:
                continue

    def _take_over(self, folder: Path) -> None:
        """Raises `BlockingIOError` if the folder's owner lives."""
        lock = folder / "lock"
        if not (lock.exists() or _is_silent(folder)):
            return  # its owner is making it, or another process is removing it
        with lock.open("a+b") as file:
            locked = _try_lock(file)
            file.seek(0)
            host = os.fsdecode(file.read())
            if host and not (locked and host == self._host) and not _is_silent(lock):
                raise BlockingIOError
            for path in sorted(folder.glob("*.frame")):
                self._own_folder()
                moved = path.rename(self._folder / path.name)
                self._note(moved, moved.stat().st_size)
            _remove_if_empty(folder)

    def close(self) -> None:
        if self._lock:
            _remove_if_empty(self._folder)
            self._lock.close()
            self._lock = None

    def _own_folder(self) -> None:
        if self._lock and (self._folder / "lock").exists():
            return
        self.close()  # another process may have taken this one for dead, and removed its folder
        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            file = stack.enter_context((self._folder / "new").open("wb", buffering=0))
            _try_lock(file)
            file.write(os.fsencode(self._host))
            lock = (self._folder / "new").rename(self._folder / "lock")  # never seen unlocked
            ended = threading.Event()
            threading.Thread(
                target=_beat, args=(lock, ended), name="ams-spool", daemon=True
            ).start()
            stack.callback(_release, lock, ended)
            self._lock = stack.pop_all()

    def _note(self, path: Path, size: int) -> None:
        self._waiting.append(path)
        self._sizes[path] = size
        self.held_bytes += size


def _try_lock(file: BinaryIO) -> bool:
    """False on a file system without locks. Raises `BlockingIOError` if another holds the lock."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _beat(lock: Path, ended: threading.Event) -> None:
    with quiet_floats():  # a thread inherits the traps of the one that started it
        while not ended.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(lock)


def _release(lock: Path, ended: threading.Event) -> None:
    ended.set()
    with suppress(OSError):
        os.truncate(lock, 0)


def _is_silent(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > _SILENT_SECONDS


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        if not any(folder.glob("*.frame")):
            for path in folder.iterdir():
                path.unlink()
            folder.rmdir()
