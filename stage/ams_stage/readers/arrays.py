"""Reads rows from files of arrays: HDF5, .npz and .npy."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ams.arrays import Array, join
from ams.data.schema import Schema
from ams.errors import FormatError
from ams.store.shard import open_hdf5
from ams.transport.messages import StreamHeader
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.conventions import is_variable, variables
from ams_stage.stager import FLUSH_BYTES


class RowChunk(NamedTuple):
    """Consecutive rows of a file, with their domain and provenance if the file has them."""

    inputs: Array
    outputs: Array
    domain: str | None = None
    provenance: Array | None = None


def read_chunks(
    members: Mapping[str, Any], columns: ColumnSelection
) -> Iterator[tuple[slice, RowChunk]]:
    """Join the selected arrays, each `[rows]` or `[rows, ...]`, into chunks of bounded size."""
    names = list(members)
    sides = [[names[index] for index in side] for side in columns.choose(names)]
    arrays = {name: _checked(name, members[name]) for side in sides for name in side}
    arrays |= variables({name: x for name, x in arrays.items() if isinstance(x, h5py.Dataset)})
    first, count = sides[0][0], arrays[sides[0][0]].shape[0]
    for name, array in arrays.items():
        if array.shape[0] != count:
            raise FormatError(f"{first} has {count} rows and {name} has {array.shape[0]}")
    widths = [sum(math.prod(arrays[name].shape[1:]) for name in side) for side in sides]
    Schema.of_columns(*widths)
    step = max(1, FLUSH_BYTES // (8 * sum(widths)))
    for start in range(0, count, step):
        span = slice(start, start + step)
        inputs, outputs = (join([arrays[name][span] for name in side]) for side in sides)
        yield span, RowChunk(inputs, outputs)


def _checked(name: str, array: Any) -> Any:
    if not hasattr(array, "dtype"):
        raise FormatError(f"{name} is not an array")
    if np.dtype(array.dtype).kind not in "fiub" or not array.shape:
        raise FormatError(f"{name} must be rows of numbers, but is {array.dtype} {array.shape}")
    if getattr(array, "is_virtual", False):
        raise FormatError(f"{name} is virtual, and would hide a missing source; add the sources")
    return array


def datasets(file: Any) -> dict[str, Any]:
    """The datasets of an open HDF5 file, by their paths."""
    names: list[str] = []
    file.visit(names.append)
    found = {name: file.get(name) for name in [*file, *names]}  # a visit leaves out links
    return {
        name: item
        for name, item in found.items()
        if isinstance(item, h5py.Dataset) and is_variable(item)
    }


def read_hdf5(path: Path, columns: ColumnSelection) -> Iterator[RowChunk]:
    """Read an HDF5 file. A shard of another store keeps its domain and its provenance."""
    with open_hdf5(path) as file:
        is_shard = "ams_format" in file.attrs
        for span, chunk in read_chunks(datasets(file), columns):
            if is_shard:
                domain = StreamHeader.decode(file.attrs["origin"].encode()).domain
                chunk = chunk._replace(domain=domain, provenance=file["provenance"][span])
            yield chunk


def read_numpy(path: Path, columns: ColumnSelection) -> Iterator[RowChunk]:
    """Read named arrays, a record array, or one matrix. Nothing is unpickled."""
    try:
        if zipfile.is_zipfile(path):
            with np.load(path) as archive:
                if "[Content_Types].xml" in archive.files or "mimetype" in archive.files:
                    raise FormatError("it is a spreadsheet; save the sheet as CSV")
                one = len(archive.files) == 1
                members = _members(archive[archive.files[0]]) if one else archive
                yield from _chunks(members, columns)
        else:
            with path.open("rb") as file:
                if file.read(2) == b"PK":
                    raise FormatError("its end is missing")
            yield from _chunks(_members(np.load(path, mmap_mode="r")), columns)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, FormatError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def _members(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        raise FormatError("it is a zip archive, but not one of NumPy's")
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim != 2:
        raise FormatError(f"a lone array must be [rows, columns], but has the shape {array.shape}")
    return array


def _chunks(members: Any, columns: ColumnSelection) -> Iterator[RowChunk]:
    if isinstance(members, np.ndarray):
        sides = columns.choose([""] * members.shape[1])
        inputs, outputs = (tuple(f"column {index + 1}" for index in side) for side in sides)
        columns = ColumnSelection(inputs, outputs)
        members = {f"column {index + 1}": members[:, index] for side in sides for index in side}
    return (chunk for _, chunk in read_chunks(members, columns))
