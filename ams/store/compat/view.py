"""`AMSDataView`: a store's rows, with the interface of the class of that name in LLNL AMS."""

import os
from collections.abc import Collection
from typing import Self

from ams.arrays import Array
from ams.errors import InputError
from ams.store.store import Store


class AMSDataView:
    """The rows of a domain, for a training script in the style of LLNL AMS.

    The files are chosen when the view is made, and read on first use. It is a context manager.

    Args:
        store: An `ams.Store`, or the path of its folder.
        domain: The domain's name.
        entry: "data" for the rows selected for training, or "candidates" for all staged rows.
        versions: A list of versions, one version, "latest", or None for all. A version that does
            not exist is an error.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        domain: str,
        entry: str = "data",
        versions: Collection[int] | int | str | None = None,
    ) -> None:
        self._store = store if isinstance(store, Store) else Store(store)
        self._domain, self._entry = domain, entry
        if isinstance(versions, str):
            if versions != "latest":
                raise InputError(f"versions must be numbers or 'latest', but is {versions!r}")
            versions = [shard.version for shard in self._store.entries(domain, entry)][-1:]
        wanted = [versions] if isinstance(versions, int) else versions
        self._shards = self._store.shards(domain, entry, wanted)
        self._data: tuple[Array, Array] | None = None

    def get_files(self) -> list[str]:
        """The paths of the view's HDF5 files."""
        return [str(shard.path) for shard in self._shards]

    def get_data(self) -> tuple[Array, Array]:
        """Inputs and outputs, as `[rows, columns]` arrays."""
        if self._data is None:
            versions = [shard.version for shard in self._shards]
            self._data = self._store.read(self._domain, self._entry, versions)
        return self._data

    def get_input_data(self) -> Array:
        """The inputs, as a `[rows, columns]` array."""
        return self.get_data()[0]

    def get_output_data(self) -> Array:
        """The outputs, as a `[rows, columns]` array."""
        return self.get_data()[1]

    def open(self) -> Self:
        """Read the rows into memory, and return the view."""
        self.get_data()
        return self

    def close(self) -> None:
        """Release the rows. A later call reads them again."""
        self._data = None

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exception: object) -> None:
        self.close()
