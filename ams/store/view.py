"""An HDF5 file whose datasets are virtual: the rows of several shards, without a copy."""

import io
from pathlib import Path

import h5py
import numpy as np

from ams.errors import FormatError
from ams.files import atomic_write
from ams.store.catalog import Entry
from ams.store.shard import open_hdf5


def write_view(path: Path, shards: list[Entry]) -> None:
    """Write the view, after checking every shard. A shard that is lost later reads as NaN."""
    image = io.BytesIO()
    with h5py.File(image, "w") as view:
        for name in ("inputs", "outputs"):
            sources = [_source(shard, name) for shard in shards]
            shape = (sum(shard.rows for shard in shards), sources[0].shape[1])
            layout = h5py.VirtualLayout(shape, np.result_type(*(each.dtype for each in sources)))
            start = 0
            for source in sources:
                layout[start : start + source.shape[0]] = source
                start += source.shape[0]
            view.create_virtual_dataset(name, layout, fillvalue=np.nan)
    atomic_write(path, image.getvalue())


def _source(shard: Entry, name: str) -> h5py.VirtualSource:
    if not shard.path.exists():
        raise FormatError(f"{shard.path} is missing; `ams store rebuild` drops it from the catalog")
    with open_hdf5(shard.path) as file:
        shape, dtype = file[name].shape, file[name].dtype
        if shape[0] != shard.rows:
            raise FormatError(f"it has {shape[0]} rows, but the catalog says {shard.rows}")
    # HDF5 reads a source's name as a printf format.
    return h5py.VirtualSource(str(shard.path).replace("%", "%%"), name, shape, dtype)
