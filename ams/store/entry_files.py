"""The files behind the catalog's entries: finding them, checking them and listing them."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from ams.data.rows import Reason
from ams.errors import FormatError
from ams.model.file import read_model
from ams.store.catalog import Entry, EntryType, Transaction
from ams.store.shard import Shard, read_shard
from ams.transport.frame import FrameId


def stored_files(root: Path, type: EntryType) -> Iterator[Path]:
    """The files of a type in the store's folder, whether or not the catalog lists them."""
    return (root / type).rglob("*.safetensors" if type is EntryType.MODELS else "*.h5")


def check_file(entry: Entry) -> Collection[FrameId]:
    """Read all of an entry's file, and give the ids of its frames. Raises `FormatError`."""
    if entry.type is EntryType.MODELS:
        read_model(entry.path)
        return ()
    shard = read_shard(entry.path)
    if len(shard.rows) != entry.rows:
        problem = f"has {len(shard.rows):,} rows, but the catalog says {entry.rows:,}"
        raise FormatError(f"{entry.path} {problem}")
    return shard.frames


def add_shard_entry(catalog: Transaction, shard: Shard, type: EntryType, path: Path) -> Entry:
    """List a shard's file in the catalog under the next version."""
    domain = shard.stream.domain
    misses = int(np.count_nonzero(shard.rows.provenance["reason"] != Reason.ACCEPTED))
    version = catalog.claim_version(domain, type)
    return catalog.add_entry(domain, type, version, path, shard.metadata, (len(shard.rows), misses))
