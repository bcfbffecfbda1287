"""Keeps TorchScript models in a store, outside the catalog.

Loading one can run arbitrary code, so they are never published to ranks.
"""

import json
import re
import time
from pathlib import Path
from typing import Any

from ams.data.names import check_name, folder_name
from ams.errors import StoreError
from ams.files import atomic_write
from ams.store.catalog import Entry, EntryType
from ams.store.writer import StoreWriter

FOLDER = "torchscript"


def is_native(path: Path) -> bool:
    """Whether a model's file is safetensors: a length, and then JSON."""
    with path.open("rb") as file:
        return re.fullmatch(rb".{4}\0{4}\{", file.read(9), re.DOTALL) is not None


def list_scripts(root: Path, domain: str | None = None) -> list[Entry]:
    """The TorchScript models in a store, sorted by domain and version."""
    entries = []
    for sidecar in (root / FOLDER).glob(f"{folder_name(domain) if domain else '*'}/*.json"):
        try:
            location: Any = {
                "type": EntryType.MODELS,
                "path": sidecar.with_suffix(".pt"),
                "rows": 0,
            }
            entries.append(Entry(**json.loads(sidecar.read_bytes()), **location))
        except (ValueError, TypeError) as error:
            raise StoreError(f"cannot read {sidecar}: {error}") from None
    return sorted(entries, key=lambda entry: (entry.domain, entry.version))


def add_script(
    store: StoreWriter,
    domain: str,
    path: Path,
    metadata: dict[str, Any],
    version: int | None = None,
) -> Entry:
    """Copy a TorchScript file into the store, under `version` or the next free one."""
    model = path.read_bytes()
    with store.catalog.writing() as catalog:
        models = list_scripts(store.root, check_name(domain))
        taken = {entry.version for entry in models + catalog.entries(domain, EntryType.MODELS)}
        if version in taken:
            raise StoreError(f"{domain}: there is a model of version {version} already")
        version = version or max(taken, default=0) + 1
        if catalog.domains(domain):
            catalog.claim_version(domain, EntryType.MODELS, version)
        target = store.root / FOLDER / folder_name(domain) / f"{version:06}.pt"
        entry = Entry(domain, EntryType.MODELS, version, target, 0, metadata, time.time())
        sidecar = {key: getattr(entry, key) for key in ("domain", "version", "metadata", "created")}
        atomic_write(target, model)
        atomic_write(target.with_suffix(".json"), json.dumps(sidecar).encode())
    return entry


def remove_script(entry: Entry) -> None:
    entry.path.with_suffix(".json").unlink()
    entry.path.unlink(missing_ok=True)
