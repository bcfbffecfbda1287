"""Copies a user's files into a store: all of a file's rows, or none if it cannot be read."""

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

from ams.data.names import check_name
from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.errors import FormatError, InputError, StoreError
from ams.model.file import read_model
from ams.store.catalog import Entry, EntryType
from ams.store.shard import Shard
from ams.store.writer import StoreWriter
from ams.transport.messages import StreamHeader
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.detect import Reader, read_rows
from ams_stage.stager import FLUSH_BYTES

# The metadata key under which a shard says which rows of which file it holds.
SOURCE = "ams_source"


class _SpillFile:
    """A temporary file of one domain's rows, so that all are validated before any is committed."""

    def __init__(self, stream: StreamHeader, file: IO[bytes]) -> None:
        self.stream, self._file, self._parts = stream, file, 0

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
class ImportResult:
    """The entries made from a file. `known` counts its rows that were imported before."""

    entries: list[Entry]
    known: int = 0


class _ImportIndex:
    """An index of a domain's earlier imports, by source path and by SHA-256 digest."""

    def __init__(self) -> None:
        self._last = 0
        self._sources: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)

    def refresh(self, store: StoreWriter, domain: str, type: EntryType) -> None:
        """Index the entries that were added since the last call."""
        with store.catalog.reading() as catalog:
            entries = catalog.entries(domain, type, self._last)
        for entry in entries:
            self._last = entry.version
            if source := entry.metadata.get(SOURCE):
                for key in ("file", "sha256"):
                    self._sources[key, source[key]].append(source)

    def matching(self, source: dict[str, Any]) -> list[dict[str, Any]]:
        return [earlier for item in source.items() for earlier in self._sources.get(item, ())]


@dataclass(frozen=True)
class Importer:
    """Imports files into a store.

    `domain` overrides the domain that a file names. With `once`, rows that were imported from the
    same file before are skipped.
    """

    store: StoreWriter
    domain: str | None = None
    columns: ColumnSelection = field(default_factory=ColumnSelection)
    read: Reader = read_rows
    once: bool = True
    # The rows of all files count as one call, so training holds out a random part of each.
    call: int = field(default_factory=time.time_ns)
    _indexes: dict[tuple[str, EntryType], _ImportIndex] = field(default_factory=dict)

    def add(self, path: Path, type: EntryType, metadata: dict[str, Any]) -> ImportResult:
        """Store rows, or a native model, which is not put into use."""
        if self.domain is not None:
            check_name(self.domain)
        if type is EntryType.MODELS:
            assert self.domain
            model = read_model(path)
            self.register(StreamHeader(self.domain, model.schema), path)
            return ImportResult([self.store.add_model(self.domain, model, metadata)])
        with ExitStack() as stack:
            spills = self._spill(path, stack)
            for spill in spills:
                self.register(spill.stream, path)
            parts = [self._commit(path, spill, type, metadata) for spill in spills]
        return ImportResult(
            [e for part in parts for e in part.entries], sum(x.known for x in parts)
        )

    def register(self, stream: StreamHeader, path: Path) -> None:
        if conflict := self.store.register(stream):
            raise StoreError(f"{path} does not fit the domain {stream.domain!r}: {conflict}")

    def rows(self, path: Path) -> Iterator[tuple[StreamHeader, Rows]]:
        """A file's rows, in chunks."""
        for inputs, outputs, own, provenance in self.read(path, self.columns):
            domain = self.domain or own
            if domain is None:
                raise InputError(f"{path} does not say what its domain is; give --domain")
            try:
                schema = Schema.of_columns(inputs.shape[1], outputs.shape[1])
                stream = StreamHeader(check_name(domain), schema)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            if provenance is None:
                provenance = whole_call(len(inputs), self.call, Reason.IMPORTED)
            if len(inputs):
                yield stream, Rows(inputs, outputs, provenance)

    def _spill(self, path: Path, stack: ExitStack) -> list[_SpillFile]:
        spills: dict[str, _SpillFile] = {}
        for stream, rows in self.rows(path):
            if stream.domain not in spills:
                file = stack.enter_context(tempfile.TemporaryFile(dir=self.store.root))  # noqa: SIM115
                spills[stream.domain] = _SpillFile(stream, file)
            if difference := stream.schema.difference(spills[stream.domain].stream.schema):
                raise FormatError(f"{path}: {difference} as earlier in the file")
            spills[stream.domain].add(rows)
        return list(spills.values())

    def _commit(
        self, path: Path, spill: _SpillFile, type: EntryType, metadata: dict[str, Any]
    ) -> ImportResult:
        source: dict[str, Any] = {}
        if self.once:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            source = {"file": str(path.resolve()), "sha256": digest}
        known = self._rows_already_imported(spill, type, source) if source else 0
        entries, through, seen = [], 0, hashlib.sha256()
        for rows in spill:
            fresh = rows[max(0, known - through) :]
            through += len(rows)
            seen.update(_content(rows))
            position = {SOURCE: source | {"through": through, "rows_sha256": seen.hexdigest()}}
            shard = Shard(spill.stream, fresh, {}, metadata | position if source else metadata)
            if entry := self.store.commit_shard(shard, type):
                entries.append(entry)
        return ImportResult(entries, known)

    def _rows_already_imported(
        self, spill: _SpillFile, type: EntryType, source: dict[str, Any]
    ) -> int:
        """How many leading rows were imported before, from a copy of the file or before it grew."""
        sources = self._indexes.setdefault((spill.stream.domain, type), _ImportIndex())
        sources.refresh(self.store, spill.stream.domain, type)
        marks: dict[int, set[str]] = {}
        for earlier in sources.matching(source):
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
