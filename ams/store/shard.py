"""A shard: a closed HDF5 file of rows that describes itself."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ams.data.rows import Rows
from ams.errors import FormatError
from ams.files import atomic_write
from ams.transport.frame import FrameId
from ams.transport.messages import StreamHeader

FORMAT_VERSION = 1

_CHUNK_BYTES = 1 << 18  # each chunk has a checksum
_FRAMES = np.dtype([("producer", "S32"), ("sequence", "<u8"), ("rows", "<u8")])


@dataclass(frozen=True)
class Shard:
    """A shard's contents. `frames` maps each frame's id to its row count, in the rows' order."""

    stream: StreamHeader
    rows: Rows
    frames: dict[FrameId, int] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def without(self, unwanted: set[FrameId]) -> "Shard":
        """A copy without the rows of the `unwanted` frames."""
        keep = np.repeat([id not in unwanted for id in self.frames], list(self.frames.values()))
        frames = {id: rows for id, rows in self.frames.items() if id not in unwanted}
        return Shard(self.stream, self.rows[keep], frames, self.metadata)


def write_shard(path: Path, shard: Shard) -> None:
    """Write a shard atomically and durably."""
    image = io.BytesIO()  # built in memory, since HDF5 can crash on a full disk
    with h5py.File(image, "w", rdcc_nbytes=0) as file:  # a cache would copy each chunk once more
        file.attrs["ams_format"] = FORMAT_VERSION
        file.attrs["origin"] = shard.stream.encoded.decode()
        file.attrs["metadata"] = json.dumps(shard.metadata)
        for name in ("inputs", "outputs", "provenance"):
            values = getattr(shard.rows, name)
            rows = max(1, min(len(values), _CHUNK_BYTES // max(1, values[:1].nbytes)))
            chunks = (rows, *values.shape[1:])
            file.create_dataset(name, data=values, chunks=chunks, fletcher32=True)
        file["frames"] = np.array([(*id, rows) for id, rows in shard.frames.items()], _FRAMES)
    atomic_write(path, image.getbuffer())


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open any HDF5 file to read. Errors become a `FormatError` that names the file."""
    try:
        with h5py.File(path, "r", locking=False) as file:  # many shared file systems lack locks
            version = file.attrs.get("ams_format", FORMAT_VERSION)
            if version != FORMAT_VERSION:
                raise FormatError(
                    f"it has shard format {version}, and this version of AMS reads "
                    f"format {FORMAT_VERSION}"
                )
            yield file
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, FormatError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def read_shard(path: Path) -> Shard:
    with open_hdf5(path) as file:
        return Shard(
            StreamHeader.decode(file.attrs["origin"].encode()),
            Rows(file["inputs"][:], file["outputs"][:], file["provenance"][:]),
            _frames(file),
            json.loads(file.attrs["metadata"]),
        )


def _frames(file: Any) -> dict[FrameId, int]:
    listed = file["frames"][:].tolist()
    return {FrameId(producer.decode(), sequence): rows for producer, sequence, rows in listed}
