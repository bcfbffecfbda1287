"""The default transport: files that appear by rename, in `exchange/` of the store."""

import mmap
import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from ams.data.names import folder_name
from ams.files import atomic_write
from ams.transport.frame import MAX_FRAME_BYTES
from ams.transport.interface import Delivery
from ams.transport.messages import Publication

_MAX_JOURNAL_BYTES = 1 << 20


def read_frame(path: Path) -> bytes:
    """A file's bytes. One that is too large for a rank's frame is mapped, and takes no memory."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= MAX_FRAME_BYTES:
            return file.read()
        return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class DirectoryTransport:
    """A `Downlink` on a file system, which also publishes. The ranks' end is in the core.

    Its publications are also the store's own record of which model is in use. A relay's folder
    has the same layout, but need not be `durable`.
    """

    window = 20_000

    def __init__(self, store: Path, *, durable: bool = True) -> None:
        self._inbox = store / "exchange" / "frames"
        self._durable = durable
        self._board = store / "exchange" / "published"
        self._handed_out: set[Hashable] = set()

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
        atomic_write(path, publication.encode(), durable=self._durable)
        self._add_to_journal(publication.domain)
        for name in _frame_names(folder)[:-1]:
            (folder / name).unlink(missing_ok=True)

    def _add_to_journal(self, domain: str) -> None:
        """Tell the ranks which domain to look at. It is only a hint, so a failure does no harm."""
        with suppress(OSError), (self._board / "journal").open("ab", buffering=0) as file:
            if file.tell() > _MAX_JOURNAL_BYTES:
                file.truncate(0)
            file.write(f"{folder_name(domain)}\n".encode())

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
