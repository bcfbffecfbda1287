"""Adds a user's own files to a store, as copies."""

import math
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ams.arrays import as_columns, join
from ams.domain.names import check_name
from ams.domain.rows import Reason, Rows, whole_call
from ams.domain.schema import Schema
from ams.errors import FormatError, StoreError
from ams.model.file import read_model
from ams.store.archive import Archive
from ams.store.catalog import Entry, EntryType
from ams.store.shard import Shard, open_hdf5
from ams.transport.messages import Origin
from ams_stage.stager import FLUSH_BYTES


def add_file(
    archive: Archive, domain: str, path: Path, type: EntryType, metadata: dict[str, Any]
) -> list[Entry]:
    """Store rows, or a native model, which is not put into use."""
    check_name(domain)
    if type is not EntryType.MODELS:
        return _add_rows(archive, domain, path, type, metadata)
    model = read_model(path)
    _register(archive, Origin(domain, model.schema), path)
    return [archive.add_model(domain, model, metadata)]


def _add_rows(
    archive: Archive, domain: str, path: Path, type: EntryType, metadata: dict[str, Any]
) -> list[Entry]:
    """Store the `inputs` and `outputs` of an HDF5 file: all of them, or after an error none."""
    with open_hdf5(path) as file:
        inputs, outputs = (_dataset(file, name) for name in ("inputs", "outputs"))
        count = len(inputs)
        if count != len(outputs) or not count:
            raise FormatError(f"inputs has {count} rows and outputs has {len(outputs)}")
        schema = Schema.of_columns(math.prod(inputs.shape[1:]), math.prod(outputs.shape[1:]))
        step = max(1, FLUSH_BYTES // (8 * (schema.n_inputs + schema.n_outputs)))
        pieces = [slice(start, start + step) for start in range(0, count, step)]
        for piece in pieces:  # finds damage before anything is committed
            inputs[piece], outputs[piece]

    origin, call = Origin(domain, schema), time.time_ns()
    _register(archive, origin, path)
    entries = []
    for piece in pieces:
        with open_hdf5(path) as file:
            x, y = (join([as_columns(file[name][piece])]) for name in ("inputs", "outputs"))
        shard = Shard(origin, Rows(x, y, whole_call(len(x), call, Reason.IMPORTED)), {}, metadata)
        entries.append(archive.commit_shard(shard, type))
    return [entry for entry in entries if entry]


def _dataset(file: Any, name: str) -> Any:
    found = file.get(name)
    if not isinstance(found, h5py.Dataset):
        raise FormatError(f"it needs a dataset {name!r}, but holds {', '.join(file) or 'nothing'}")
    if np.dtype(found.dtype).kind not in "fiub" or not found.shape:
        raise FormatError(f"{name} must be rows of numbers, but is {found.dtype} {found.shape}")
    if found.is_virtual:
        raise FormatError(f"{name} is virtual, and would hide a missing source; add the sources")
    return found


def _register(archive: Archive, origin: Origin, path: Path) -> None:
    if conflict := archive.register(origin):
        raise StoreError(f"{path} does not fit the domain {origin.domain!r}: {conflict}")
