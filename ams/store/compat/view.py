"""`AMSDataView`."""

import os
from collections.abc import Collection
from typing import Self

from ams.arrays import Array
from ams.errors import InputError
from ams.store.store import Store


class AMSDataView:
    """The rows of a domain, for a training script in the style of LLNL AMS.

    `store` is an `ams.Store` or its path. `versions` is a list, one version, "latest", or None for
    all. The files are chosen when the view is made, and a missing one is an error.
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
        return [str(shard.path) for shard in self._shards]

    def get_data(self) -> tuple[Array, Array]:
        """Inputs and outputs, as `[rows, columns]` arrays."""
        if self._data is None:
            versions = [shard.version for shard in self._shards]
            self._data = self._store.read(self._domain, self._entry, versions)
        return self._data

    def get_input_data(self) -> Array:
        return self.get_data()[0]

    def get_output_data(self) -> Array:
        return self.get_data()[1]

    def open(self) -> Self:
        self.get_data()
        return self

    def close(self) -> None:
        self._data = None

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exception: object) -> None:
        self.close()
