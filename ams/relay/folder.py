"""The folder on a node in which the ranks meet their relay. docs/formats.md lists its files."""

import fcntl
import json
import os
import shutil
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ams.core import binding
from ams.files import atomic_write
from ams.transport.directory import DirectoryTransport


@dataclass(frozen=True)
class RelayStatus:
    """What a relay tells its ranks. The defaults stand for one that has not yet started."""

    connected: bool = False
    was_connected: bool = False
    problem: str = ""  # why frames do not reach the broker now
    spool: str = ""
    spooled_frames: int = 0
    spooled_bytes: int = 0
    parts_heard: int = 0  # of large models; it grows while one is arriving


class FileLock:
    """An `flock`, which the system releases however its holder ends."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self.descriptor = path, descriptor

    @classmethod
    def acquire(cls, path: Path, kind: int) -> "FileLock | None":
        """Never waits: None if another process is in the way."""
        lock = cls(path, os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        acquired = False
        try:
            with suppress(BlockingIOError):
                fcntl.flock(lock.descriptor, kind | fcntl.LOCK_NB)
                acquired = lock.is_current()
        finally:
            if not acquired:
                lock.close()
        return lock if acquired else None

    def is_current(self) -> bool:
        """False once the file has been removed: the lock then keeps nobody out."""
        try:
            return os.path.samestat(os.fstat(self.descriptor), self._path.stat())
        except FileNotFoundError:
            return False

    def close(self) -> None:
        os.close(self.descriptor)


class RelayFolder:
    """The relay's side of the folder; the ranks' is in core/csrc/transport/relay.c.

    It lies in a folder that only its user can enter, so nobody else reads or feeds it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.transport = DirectoryTransport(self.path, durable=False)
        self._ranks_lock, self._relay_lock = self.path / "ranks.lock", self.path / "relay.lock"
        self._status, self._wanted = self.path / "status.json", self.path / "wanted"
        self._dismissal = self.path / "dismissed"
        self._known_wishes: set[str] = set()

    def lock_relay(self) -> FileLock | None:
        """The right to be the relay, unless another process has it."""
        return self._lock(self._relay_lock, fcntl.LOCK_EX)

    def adopt_relay_lock(self, descriptor: int) -> FileLock:
        """The lock that the rank which started this process took for it."""
        return FileLock(self._relay_lock, descriptor)

    def has_ranks(self) -> bool:
        if lock := self._lock(self._ranks_lock, fcntl.LOCK_EX):
            lock.close()
        return lock is None

    def remove_if_unused(self) -> bool:
        """For the relay: remove the folder unless it has a rank or a frame, and say whether."""
        if not (lock := self._lock(self._ranks_lock, fcntl.LOCK_EX)):
            return False
        with closing(lock):
            if not self.transport.is_empty():
                return False
            # After the rename, a rank that comes now makes a new folder.
            shutil.rmtree(self.path.rename(self.path.with_name(f".{os.urandom(16).hex()}")))
        return True

    def newly_wanted(self) -> list[str]:
        """The domains that ranks have asked for since the last call."""
        try:
            names = {name for name in os.listdir(self._wanted) if not name.startswith(".")}  # noqa: PTH208
        except FileNotFoundError:
            return []
        new, self._known_wishes = names - self._known_wishes, names
        return [(self._wanted / name).read_bytes().decode() for name in new]

    def write_status(self, status: RelayStatus) -> None:
        atomic_write(self._status, json.dumps(asdict(status)).encode(), durable=False)

    def dismiss(self) -> None:
        """Tell the relay that no further rank will come, so that it need not wait for one."""
        self._dismissal.touch()

    def is_dismissed(self) -> bool:
        return self._dismissal.exists()

    def _lock(self, path: Path, kind: int) -> FileLock | None:
        binding.make_private_folder(os.fsencode(self.path.parent))
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        try:
            return FileLock.acquire(path, kind)
        except FileNotFoundError:  # a relay has just removed the folder
            return None
