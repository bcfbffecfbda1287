"""Frames on a rank's disk, while the broker cannot take them."""

import errno
import fcntl
import random
import uuid
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

from ams.transport.directory import write_frame

MAX_LIVE_PROBES = 16  # all live ranks miss a dead folder with a chance of about exp(-16)


class Spool:
    """Each process has a folder, locked while it lives. A later one takes over what is left."""

    def __init__(self, root: Path, limit: int) -> None:
        self.root, self._limit = root, limit
        self._folder = root / uuid.uuid4().hex
        self._lock: ExitStack | None = None
        self._waiting: deque[Path] = deque()
        self._sizes: dict[Path, int] = {}
        self._bytes = 0

    def __len__(self) -> int:
        """Frames that are not yet removed, taken or not."""
        return len(self._sizes)

    def put(self, frame: bytes) -> None:
        if self._bytes + len(frame) > self._limit:
            raise OSError(errno.EDQUOT, "the spool is at its limit, AMS_SPOOL_MB", str(self.root))
        self._own_folder()
        self._note(write_frame(self._folder, frame), len(frame))

    def take(self) -> tuple[Path, bytes] | None:
        """The oldest frame that is waiting. It stays on the disk until `remove`."""
        while self._waiting:
            path = self._waiting.popleft()
            try:
                return path, path.read_bytes()
            except OSError:  # where locks do not reach across hosts, another may have adopted it
                self._bytes -= self._sizes.pop(path)
        return None

    def give_back(self, path: Path) -> None:
        self._waiting.append(path)

    def remove(self, path: Path) -> None:
        self._bytes -= self._sizes.pop(path)
        with suppress(OSError):
            path.unlink()

    def adopt(self) -> None:
        """Take over the frames of processes that have ended.

        After an outage each rank of a run has a folder. So each looks at only a few live ones, in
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
        if (folder / "lock").exists():
            with _locked(folder / "lock"):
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
        if self._lock is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = _locked(self._folder / "new")
            (self._folder / "new").rename(self._folder / "lock")  # never seen unlocked

    def _note(self, path: Path, size: int) -> None:
        self._waiting.append(path)
        self._sizes[path] = size
        self._bytes += size


def _locked(path: Path) -> ExitStack:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("ab"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # some parallel file systems have no locks
        return stack.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        if not any(folder.glob("*.frame")):
            for path in folder.iterdir():
                path.unlink()
            folder.rmdir()
