"""Adds a user's own files to a store, as copies: all of a file's rows, or after an error none."""

import hashlib
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from ams.domain.names import check_name
from ams.domain.rows import Reason, Rows, whole_call
from ams.domain.schema import Schema
from ams.errors import FormatError, InputError, StoreError
from ams.model.file import read_model
from ams.store.archive import Archive
from ams.store.catalog import Entry, EntryType
from ams.store.shard import Shard
from ams.transport.messages import Origin
from ams_stage.readers.columns import Columns
from ams_stage.readers.detect import Reader, read_rows
from ams_stage.stager import FLUSH_BYTES

# The metadata key under which a shard says which rows of which file it holds.
SOURCE = "ams_source"


class _Spill:
    """The rows of one domain, read to the end before any is committed."""

    def __init__(self, origin: Origin, file: IO[bytes]) -> None:
        self.origin, self._file, self._parts = origin, file, 0

    def add(self, rows: Rows) -> None:
        for array in (rows.inputs, rows.outputs, rows.provenance):
            np.save(self._file, array)
        self._parts += 1

    def __iter__(self) -> Iterator[Rows]:
        self._file.seek(0)
        held: list[Rows] = []
        for left in reversed(range(self._parts)):
            held.append(Rows(*(np.load(self._file) for _ in range(3))))
            if not left or 2 * sum(rows.nbytes for rows in held) >= FLUSH_BYTES:
                yield Rows.concatenate(held)
                held = []


@dataclass(frozen=True)
class Added:
    """`known` counts the rows that the store had from the file already."""

    entries: list[Entry]
    known: int = 0


class _Earlier:
    """The sources of a domain's entries, by path and by digest. Each entry is listed only once."""

    def __init__(self) -> None:
        self._last = 0
        self._sources: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)

    def catch_up(self, archive: Archive, domain: str, type: EntryType) -> None:
        with archive.catalog.reading() as catalog:
            entries = catalog.entries(domain, type, self._last)
        for entry in entries:
            self._last = entry.version
            if source := entry.metadata.get(SOURCE):
                for key in ("file", "sha256"):
                    self._sources[key, source[key]].append(source)

    def like(self, source: dict[str, Any]) -> list[dict[str, Any]]:
        return [earlier for item in source.items() for earlier in self._sources.get(item, ())]


@dataclass(frozen=True)
class Importer:
    """`domain` overrides the files' own. With `once`, no row of a file is stored a second time."""

    archive: Archive
    domain: str | None = None
    columns: Columns = field(default_factory=Columns)
    read: Reader = read_rows
    once: bool = True
    # The rows of all files count as one call, so training holds out a random part of each.
    call: int = field(default_factory=time.time_ns)
    _earlier: dict[tuple[str, EntryType], _Earlier] = field(default_factory=dict)

    def add(self, path: Path, type: EntryType, metadata: dict[str, Any]) -> Added:
        """Store rows, or a native model, which is not put into use."""
        if self.domain is not None:
            check_name(self.domain)
        if type is EntryType.MODELS:
            assert self.domain
            model = read_model(path)
            self.register(Origin(self.domain, model.schema), path)
            return Added([self.archive.add_model(self.domain, model, metadata)])
        with ExitStack() as stack:
            spills = self._spill(path, stack)
            for spill in spills:
                self.register(spill.origin, path)
            parts = [self._commit(path, spill, type, metadata) for spill in spills]
        return Added([e for part in parts for e in part.entries], sum(x.known for x in parts))

    def register(self, origin: Origin, path: Path) -> None:
        if conflict := self.archive.register(origin):
            raise StoreError(f"{path} does not fit the domain {origin.domain!r}: {conflict}")

    def rows(self, path: Path) -> Iterator[tuple[Origin, Rows]]:
        """What a file holds, piece by piece."""
        for inputs, outputs, own, provenance in self.read(path, self.columns):
            domain = self.domain or own
            if domain is None:
                raise InputError(f"{path} does not say what its domain is; give --domain")
            try:
                schema = Schema.of_columns(inputs.shape[1], outputs.shape[1])
                origin = Origin(check_name(domain), schema)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            if provenance is None:
                provenance = whole_call(len(inputs), self.call, Reason.IMPORTED)
            if len(inputs):
                yield origin, Rows(inputs, outputs, provenance)

    def _spill(self, path: Path, stack: ExitStack) -> list[_Spill]:
        spills: dict[str, _Spill] = {}
        for origin, rows in self.rows(path):
            if origin.domain not in spills:
                file = stack.enter_context(tempfile.TemporaryFile(dir=self.archive.root))  # noqa: SIM115
                spills[origin.domain] = _Spill(origin, file)
            if difference := origin.schema.difference(spills[origin.domain].origin.schema):
                raise FormatError(f"{path}: {difference} as earlier in the file")
            spills[origin.domain].add(rows)
        return list(spills.values())

    def _commit(self, path: Path, spill: _Spill, type: EntryType, notes: dict[str, Any]) -> Added:
        source: dict[str, Any] = {}
        if self.once:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            source = {"file": str(path.resolve()), "sha256": digest}
        known = self._known(spill, type, source) if source else 0
        entries, through, seen = [], 0, hashlib.sha256()
        for rows in spill:
            fresh = rows[max(0, known - through) :]
            through += len(rows)
            seen.update(_content(rows))
            place = {SOURCE: source | {"through": through, "rows_sha256": seen.hexdigest()}}
            shard = Shard(spill.origin, fresh, {}, notes | place if source else notes)
            if entry := self.archive.commit_shard(shard, type):
                entries.append(entry)
        return Added(entries, known)

    def _known(self, spill: _Spill, type: EntryType, source: dict[str, Any]) -> int:
        """How many leading rows came before: from a copy of the file, or before it grew."""
        sources = self._earlier.setdefault((spill.origin.domain, type), _Earlier())
        sources.catch_up(self.archive, spill.origin.domain, type)
        marks: dict[int, set[str]] = {}
        for earlier in sources.like(source):
            marks.setdefault(earlier["through"], set()).add(earlier["rows_sha256"])
        known, start, seen = 0, 0, hashlib.sha256()
        for rows in spill if marks else ():
            for mark in sorted(mark for mark in marks if start < mark <= start + len(rows)):
                leading = seen.copy()
                leading.update(_content(rows[: mark - start]))
                known = mark if leading.hexdigest() in marks[mark] else known
            seen.update(_content(rows))
            start += len(rows)
        return known


def _content(rows: Rows) -> bytes:
    return np.hstack([rows.inputs, rows.outputs], dtype=np.float64).tobytes()
