"""Reads the data files of LLNL AMS. Its CSV files need no adapter: they are plain tables."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from ams.errors import FormatError
from ams.store.shard import open_hdf5
from ams.transport.directory import read_frame
from ams_stage.compat.frames import is_llnl_frame, read_frames
from ams_stage.readers.arrays import RowChunk, datasets, read_chunks
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.detect import first_bytes, read_rows

# The LLNL AMS stager records the domain only in the file's name.
_STAGED_NAME = re.compile(r"(.+)_[0-9a-f]{32}_.+_\d+D\d+D\d+T[\dCp]+\.h5")
_LLNL_DATASETS = {"domain_name", "input_data", "predicate"}


def is_message(path: Path) -> bool:
    """Whether a file holds the body of an LLNL AMS message."""
    start = first_bytes(path)
    return is_llnl_frame(start) and b"\0" in start  # text, too, may begin with a form feed


def read_any(path: Path, columns: ColumnSelection) -> Iterator[RowChunk]:
    """A `Reader` of LLNL AMS files and of all native kinds."""
    if is_message(path):
        chunks = _read_message(path)
    elif h5py.is_hdf5(path) and _is_library_file(path):
        chunks = _read_library_file(path, columns)
    else:
        chunks = read_rows(path, columns)
    staged = _STAGED_NAME.fullmatch(path.name)
    for chunk in chunks:
        yield chunk._replace(domain=staged[1]) if staged and chunk.domain is None else chunk


def _read_message(path: Path) -> Iterator[RowChunk]:
    try:
        yield from read_frames(read_frame(path))
    except FormatError as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def _is_library_file(path: Path) -> bool:
    with open_hdf5(path) as file:
        return not _LLNL_DATASETS.isdisjoint(file)


def _read_library_file(path: Path, columns: ColumnSelection) -> Iterator[RowChunk]:
    with open_hdf5(path) as file:
        members = datasets(file)
        name, answered = members.pop("domain_name", None), members.pop("predicate", None)
        if not members:  # the datasets appear with the first rows
            return
        if "input_data" in members and not (columns.inputs or columns.outputs):
            columns = ColumnSelection(("input_data",), ("output_data",))
        domain, end = None if name is None else _text(name), 0
        for span, (inputs, outputs, *_) in read_chunks(members, columns):
            end += len(inputs)
            if answered is not None:
                if len(answered) < end:
                    raise FormatError(f"predicate has {len(answered)} rows, fewer than the data")
                computed = answered[span.start : end].reshape(len(inputs)) == 0
                inputs, outputs = inputs[computed], outputs[computed]
            yield RowChunk(inputs, outputs, domain)


def _text(dataset: Any) -> str:
    if dataset.size > 4096:
        raise FormatError(f"domain_name has {dataset.size} letters")
    value = dataset[()]
    if dataset.dtype.kind in "iu":
        value = value.astype("u1")
    text: str = (value if isinstance(value, bytes) else value.tobytes()).decode()
    return text.rstrip("\0")
