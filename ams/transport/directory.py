"""The default transport: files that appear by rename, in `exchange/` of the store."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ams.domain.names import folder_name
from ams.files import write_whole
from ams.transport.frame import MAX_FRAME_BYTES
from ams.transport.interface import Delivery
from ams.transport.messages import Publication

# The simulation needs the disk for its own output, so frames leave this much of it free.
_RESERVE_BYTES = 1 << 30
_RESERVE_SHARE = 0.02


class DirectoryTransport:
    """A `Transport` for parts that share a file system."""

    def __init__(self, store: Path) -> None:
        self._inbox = store / "exchange" / "frames"
        self._board = store / "exchange" / "published"
        self._handed_out: set[Hashable] = set()

    def send(self, frame: bytes) -> None:
        self._inbox.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self._inbox)
        if disk.free - len(frame) < min(_RESERVE_BYTES, _RESERVE_SHARE * disk.total):
            raise OSError(errno.ENOSPC, "the disk is nearly full", str(self._inbox))
        name = f"{time.time_ns():020}-{uuid.uuid4().hex}.frame"
        write_whole(self._inbox / name, frame, durable=False)

    def receive(self) -> Iterator[Delivery]:
        for name in _listing(self._inbox, ".frame"):
            if name in self._handed_out:
                continue
            try:
                data = _read(self._inbox / name)
            except FileNotFoundError:  # another stager has committed it
                continue
            self._handed_out.add(name)
            yield Delivery(name, data)

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        for tag in tags:
            (self._inbox / str(tag)).unlink(missing_ok=True)
            self._handed_out.discard(tag)

    def publish(self, publication: Publication) -> None:
        folder = self._board / folder_name(publication.domain)
        write_whole(folder / f"{publication.sequence:020}.frame", publication.encode())
        for name in _listing(folder, ".frame")[:-1]:
            (folder / name).unlink(missing_ok=True)

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        while (sequence := self.last_sequence(domain)) > after:
            path = self._board / folder_name(domain) / f"{sequence:020}.frame"
            try:
                return Publication.decode(_read(path))
            except FileNotFoundError:
                after = sequence  # a newer one has just replaced it
        return None

    def last_sequence(self, domain: str) -> int:
        """The number of the domain's newest publication, or 0."""
        stems = (name[:-6] for name in _listing(self._board / folder_name(domain), ".frame"))
        return max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def forget(self, domain: str) -> None:
        """Remove all that was published for a domain."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._board / folder_name(domain))


def _listing(folder: Path, ending: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(e.name for e in entries if e.name.endswith(ending) and e.is_file())
    except FileNotFoundError:
        return []


def _read(path: Path) -> bytes:
    """The file, cut just past the limit so that the decoder refuses an oversized one."""
    with path.open("rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_FRAME_BYTES + 1))
