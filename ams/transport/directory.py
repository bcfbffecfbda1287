"""The default transport: files that appear by rename, in `exchange/` of the store."""

import errno
import mmap
import os
import shutil
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from ams.domain.names import folder_name
from ams.files import write_whole
from ams.transport.frame import MAX_FRAME_BYTES
from ams.transport.interface import Delivery
from ams.transport.journal import Journal
from ams.transport.messages import Publication

# The simulation needs the disk for its own output, so frames leave this much of it free.
_RESERVE_BYTES = 1 << 30
_RESERVE_SHARE = 0.02
# Asking a parallel file system for its free space is slow. A writer asks again after this time, or
# once it has used its share of the space, if so many others write too.
_LOOK_SECONDS = 60.0
_ASSUMED_WRITERS = 1000


class FrameWriter:
    """Adds frames to a folder, under names that sort by time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._room = 0.0  # bytes that may be written before the disk is asked again
        self._next_look = 0.0

    def write(self, frame: bytes) -> Path:
        if len(frame) > self._room or time.monotonic() >= self._next_look:
            self._folder.mkdir(parents=True, exist_ok=True)
            disk = shutil.disk_usage(self._folder)
            spare = disk.free - min(_RESERVE_BYTES, _RESERVE_SHARE * disk.total)
            self._room = spare / _ASSUMED_WRITERS
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if len(frame) > spare:
                raise OSError(errno.ENOSPC, "the disk is nearly full", str(self._folder))
        self._room -= len(frame)
        path = self._folder / f"{time.time_ns():020}-{os.urandom(16).hex()}.frame"
        write_whole(path, frame, durable=False)
        return path


def read_frame(path: Path) -> bytes:
    """A file's bytes. One that is too large for a rank's frame is mapped, and takes no memory."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= MAX_FRAME_BYTES:
            return file.read()
        return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class DirectoryTransport:
    """An `Uplink` and a `Downlink` for parts that share a file system.

    Its publications are also the store's own record of which model is in use. A relay's folder
    has the same layout, but need not be `durable`.
    """

    window = 20_000

    def __init__(self, store: Path, *, durable: bool = True) -> None:
        self._inbox = store / "exchange" / "frames"
        self._writer, self._durable = FrameWriter(self._inbox), durable
        self._board = store / "exchange" / "published"
        self._journal = Journal(self._board / "journal")
        self._handed_out: set[Hashable] = set()

    def send(self, frame: bytes) -> None:
        self.add(frame)

    def add(self, frame: bytes) -> Path:
        """Send a frame, and return its file, which lasts until the frame is acknowledged."""
        return self._writer.write(frame)

    def close(self, seconds: float) -> None:
        """A frame is delivered when `send` returns."""

    def receive(self) -> Iterator[Delivery]:
        for name in self._new_names():
            try:
                data = read_frame(self._inbox / name)
            except FileNotFoundError:  # another stager has committed it
                continue
            self._handed_out.add(name)
            yield Delivery(name, data)

    def acknowledge(self, tags: Iterable[Hashable]) -> None:
        for tag in tags:
            (self._inbox / str(tag)).unlink(missing_ok=True)
            self._handed_out.discard(tag)

    def waiting(self) -> int:
        return len(self._new_names())

    def is_empty(self) -> bool:
        """Whether every frame has been acknowledged."""
        return not _frame_names(self._inbox)

    def publish(self, publication: Publication) -> None:
        folder = self._board / folder_name(publication.domain)
        path = folder / f"{publication.sequence:020}.frame"
        write_whole(path, publication.encode(), durable=self._durable)
        self._journal.add(publication.domain)
        for name in _frame_names(folder)[:-1]:
            (folder / name).unlink(missing_ok=True)

    def news(self, domains: Sequence[str]) -> list[str]:
        return self._journal.news(domains)

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        while (sequence := self.last_sequence(domain)) > after:
            path = self._board / folder_name(domain) / f"{sequence:020}.frame"
            try:
                return Publication.decode(read_frame(path))
            except FileNotFoundError:
                after = sequence  # a newer one has just replaced it
        return None

    def last_sequence(self, domain: str) -> int:
        """The number of the domain's newest publication, or 0."""
        stems = (name[:-6] for name in _frame_names(self._board / folder_name(domain)))
        return max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def _new_names(self) -> list[str]:
        return [name for name in _frame_names(self._inbox) if name not in self._handed_out]


def _frame_names(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(e.name for e in entries if e.name.endswith(".frame") and e.is_file())
    except FileNotFoundError:
        return []
