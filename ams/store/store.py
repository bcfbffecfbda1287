"""`ams.Store`: the public, read-only view of a store."""

import os
from collections.abc import Collection, Iterator

import numpy as np

from ams.arrays import Array
from ams.errors import InputError, StoreError
from ams.store.catalog import Entry, EntryType, entry_type
from ams.store.shard import open_hdf5
from ams.store.writer import StoreWriter


class Store:
    """Reads the rows and models in a store, also while a run is writing to it.

    A store has three types of entry: "candidates" are the rows that the physics computed, "data"
    are the rows selected for training, and "models" are the trained models.

    Args:
        path: The store's folder. It is created if it does not exist.
    """

    def __init__(self, path: str | os.PathLike[str] = "ams-store") -> None:
        self._store = StoreWriter(path)

    def domains(self) -> list[str]:
        """The names of the domains, sorted."""
        with self._store.catalog.reading() as catalog:
            return list(catalog.domains())

    def entries(self, domain: str | None = None, entry: str | None = None) -> list[Entry]:
        """List committed files, sorted by domain, type and version.

        Args:
            domain: Only this domain's; by default all.
            entry: Only "candidates", "data" or "models"; by default all.

        Returns:
            Entries with `domain`, `type`, `version`, `path`, `rows`, `metadata` and `created`.
        """
        with self._store.catalog.reading() as catalog:
            return catalog.entries(domain, None if entry is None else entry_type(entry))

    def read(
        self, domain: str, entry: str = "candidates", versions: Collection[int] | None = None
    ) -> tuple[Array, Array]:
        """Read a domain's rows into memory. Each committed row appears once.

        Args:
            domain: The domain's name.
            entry: "candidates" or "data".
            versions: The versions to read; by default all. One that does not exist is an error.

        Returns:
            The inputs and the outputs, as `[rows, columns]` arrays.
        """
        parts = list(self.batches(domain, entry, versions))
        if not parts:
            schema = self._store.domain(domain).schema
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
        """Iterate over the rows that `read` gives, for data larger than memory.

        Args:
            domain: The domain's name.
            entry: "candidates" or "data".
            versions: The versions to read; by default all. One that does not exist is an error.
            rows: The largest number of rows in a batch.

        Returns:
            An iterator over pairs of inputs and outputs, as `[rows, columns]` arrays.
        """
        if rows < 1:
            raise InputError(f"rows must be at least 1, but got {rows}")
        shards = self.shards(domain, entry, versions)
        return (batch for shard in shards for batch in _batches(shard, rows))

    def shards(
        self, domain: str, entry: str = "candidates", versions: Collection[int] | None = None
    ) -> list[Entry]:
        """List the HDF5 files that `read` reads, sorted by version.

        Args:
            domain: The domain's name.
            entry: "candidates" or "data".
            versions: The versions to list; by default all. One that does not exist is an error.
        """
        self._store.domain(domain)
        if entry == EntryType.MODELS:
            raise InputError("models hold no rows; entry must be candidates or data")
        if versions is None:
            return self.entries(domain, entry)
        possible = [int(version) for version in versions if _could_be_version(version)]
        with self._store.catalog.reading() as catalog:
            shards = catalog.entries_by_version(domain, entry_type(entry), possible)
        if missing := set(versions) - {shard.version for shard in shards}:
            raise StoreError(f"{domain}: there are no {entry} of version {min(missing)}")
        return shards


def _could_be_version(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(0 < value < 1 << 31)


def _batches(shard: Entry, rows: int) -> Iterator[tuple[Array, Array]]:
    with open_hdf5(shard.path) as file:
        for start in range(0, shard.rows, rows):
            yield file["inputs"][start : start + rows], file["outputs"][start : start + rows]
