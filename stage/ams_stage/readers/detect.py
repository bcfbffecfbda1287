"""Chooses the reader for a file by its content."""

from collections.abc import Callable, Iterator
from pathlib import Path

import h5py

from ams.errors import FormatError
from ams.file_formats import known_format
from ams_stage.readers.arrays import RowChunk, read_hdf5, read_numpy
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.table import read_table

Reader = Callable[[Path, ColumnSelection], Iterator[RowChunk]]


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def read_rows(path: Path, columns: ColumnSelection) -> Iterator[RowChunk]:
    """A `Reader` of HDF5, NumPy files and tables. Its errors name the file."""
    if first_bytes(path).startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return read_numpy(path, columns)
    if h5py.is_hdf5(path):
        return read_hdf5(path, columns)
    if name := known_format(path):
        raise FormatError(
            f"cannot read {path}: it is {name}; save its rows as a text table, .npz or HDF5"
        )
    return read_table(path, columns)
