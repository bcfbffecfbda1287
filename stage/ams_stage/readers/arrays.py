"""Rows from files of arrays: HDF5, .npz and .npy."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ams.arrays import Array, join
from ams.domain.schema import Schema
from ams.errors import FormatError
from ams.store.shard import open_hdf5
from ams.transport.messages import Origin
from ams_stage.readers.columns import Columns
from ams_stage.readers.conventions import is_variable, variables
from ams_stage.stager import FLUSH_BYTES


class Piece(NamedTuple):
    """Some rows of a file, with their domain and their provenance if the file has them."""

    inputs: Array
    outputs: Array
    domain: str | None = None
    provenance: Array | None = None


def spans(members: Mapping[str, Any], columns: Columns) -> Iterator[tuple[slice, Piece]]:
    """Join the chosen members, each `[rows]` or `[rows, ...]`, a bounded number of rows a time."""
    names = list(members)
    sides = [[names[place] for place in side] for side in columns.choose(names)]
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
        yield span, Piece(inputs, outputs)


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


def read_hdf5(path: Path, columns: Columns) -> Iterator[Piece]:
    """A shard of another store keeps its domain and its provenance."""
    with open_hdf5(path) as file:
        is_shard = "ams_format" in file.attrs
        for span, piece in spans(datasets(file), columns):
            if is_shard:
                domain = Origin.from_header(file.attrs["origin"].encode()).domain
                piece = piece._replace(domain=domain, provenance=file["provenance"][span])
            yield piece


def read_numpy(path: Path, columns: Columns) -> Iterator[Piece]:
    """Named arrays, records, or one matrix whose columns have numbers. Nothing is unpickled."""
    try:
        if zipfile.is_zipfile(path):
            with np.load(path) as archive:
                if "[Content_Types].xml" in archive.files or "mimetype" in archive.files:
                    raise FormatError("it is a spreadsheet; save the sheet as CSV")
                one = len(archive.files) == 1
                members = _members(archive[archive.files[0]]) if one else archive
                yield from _pieces(members, columns)
        else:
            with path.open("rb") as file:
                if file.read(2) == b"PK":
                    raise FormatError("its end is missing")
            yield from _pieces(_members(np.load(path, mmap_mode="r")), columns)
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


def _pieces(members: Any, columns: Columns) -> Iterator[Piece]:
    if isinstance(members, np.ndarray):
        sides = columns.choose([""] * members.shape[1])
        inputs, outputs = (tuple(f"column {place + 1}" for place in side) for side in sides)
        columns = Columns(inputs, outputs)
        members = {f"column {place + 1}": members[:, place] for side in sides for place in side}
    return (piece for _, piece in spans(members, columns))
