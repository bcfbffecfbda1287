"""`ams.Store`: a store as its users read it."""

import os
from collections.abc import Collection, Iterator

import numpy as np

from ams.arrays import Array
from ams.errors import InputError, StoreError
from ams.store.archive import Archive
from ams.store.catalog import Entry, EntryType, entry_type
from ams.store.shard import open_hdf5


class Store:
    """Reads a store, also while a run writes to it.

    `entry` is "candidates" for the rows that the physics computed, "data" for those selected
    for training, or "models".
    """

    def __init__(self, path: str | os.PathLike[str] = "ams-store") -> None:
        self._archive = Archive(path)

    def domains(self) -> list[str]:
        """The names of the domains, sorted."""
        with self._archive.catalog.reading() as catalog:
            return list(catalog.domains())

    def entries(self, domain: str | None = None, entry: str | None = None) -> list[Entry]:
        """Committed files, each with `domain`, `type`, `version`, `path`, `rows` and `metadata`."""
        with self._archive.catalog.reading() as catalog:
            return catalog.entries(domain, None if entry is None else entry_type(entry))

    def read(
        self, domain: str, entry: str = "candidates", versions: Collection[int] | None = None
    ) -> tuple[Array, Array]:
        """Inputs and outputs as `[rows, columns]` arrays: each committed row, once."""
        parts = list(self.batches(domain, entry, versions))
        if not parts:
            schema = self._archive.domain(domain).schema
            return np.empty((0, schema.n_inputs)), np.empty((0, schema.n_outputs))
        inputs, outputs = zip(*parts, strict=True)
        return np.concatenate(inputs), np.concatenate(outputs)

    def batches(
        self,
        domain: str,
        entry: str = "candidates",
        versions: Collection[int] | None = None,
        *,
        rows: int = 65536,
    ) -> Iterator[tuple[Array, Array]]:
        """The same rows as `read`, at most `rows` at a time, for data larger than memory."""
        if rows < 1:
            raise InputError(f"rows must be at least 1, but got {rows}")
        shards = self.shards(domain, entry, versions)
        return (batch for shard in shards for batch in _batches(shard, rows))

    def shards(
        self, domain: str, entry: str = "candidates", versions: Collection[int] | None = None
    ) -> list[Entry]:
        """The files that `read` reads. A version that does not exist is an error."""
        self._archive.domain(domain)
        if entry == EntryType.MODELS:
            raise InputError("models hold no rows; entry must be candidates or data")
        if versions is None:
            return self.entries(domain, entry)
        possible = [int(version) for version in versions if _could_be_version(version)]
        with self._archive.catalog.reading() as catalog:
            shards = catalog.chosen(domain, entry_type(entry), possible)
        if missing := set(versions) - {shard.version for shard in shards}:
            raise StoreError(f"{domain}: there are no {entry} of version {min(missing)}")
        return shards


def _could_be_version(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(0 < value < 1 << 31)


def _batches(shard: Entry, rows: int) -> Iterator[tuple[Array, Array]]:
    with open_hdf5(shard.path) as file:
        for start in range(0, shard.rows, rows):
            yield file["inputs"][start : start + rows], file["outputs"][start : start + rows]
