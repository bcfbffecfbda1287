"""A list of the domains that were published, so that a rank need not look into every folder.

It is only a hint: a publisher can die before it adds its line, and appends from two hosts can
collide on NFS. So a reader also names one domain, in turn, at every `READS_PER_TURN`th read.
"""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ams.domain.names import folder_name

MAX_BYTES = 1 << 20
READS_PER_TURN = 25


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._known: set[str] = set()
        self._reads = itertools.count()

    def add(self, domain: str) -> None:
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            if file.tell() > MAX_BYTES:
                file.truncate(0)
            file.write(f"{folder_name(domain)}\n".encode())

    def news(self, domains: Sequence[str]) -> list[str]:
        """Those that may have been published since the last call."""
        if not domains:
            return []
        turns, early = divmod(next(self._reads), READS_PER_TURN)
        keys, turn = self._new_keys(), None if early else domains[turns % len(domains)]
        known, self._known = self._known, set(domains)
        return [
            name
            for name in domains
            if name == turn or name not in known or (keys and folder_name(name).encode() in keys)
        ]

    def _new_keys(self) -> set[bytes]:
        with suppress(OSError):
            descriptor = self._open()  # NFS looks for changes only at an open
            try:
                size = os.fstat(descriptor).st_size
                start, self._offset = self._offset if self._offset <= size else 0, size
                if start < size:
                    return set(os.pread(descriptor, min(size - start, MAX_BYTES), start).split())
            finally:
                os.close(descriptor)
        return set()

    def _open(self) -> int:
        """A missing journal is created, since NFS would go on reporting it missing for a minute."""
        try:
            return os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            return os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
