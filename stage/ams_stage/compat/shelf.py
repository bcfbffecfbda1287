"""TorchScript models in a store. They can run code, so they are kept but never published."""

import json
import re
import time
from pathlib import Path
from typing import Any

from ams.domain.names import check_name, folder_name
from ams.errors import StoreError
from ams.files import write_whole
from ams.store.archive import Archive
from ams.store.catalog import Entry, EntryType

FOLDER = "torchscript"


def is_native(path: Path) -> bool:
    """Whether a model's file is safetensors: a length, and then JSON."""
    with path.open("rb") as file:
        return re.fullmatch(rb".{4}\0{4}\{", file.read(9), re.DOTALL) is not None


def shelved(root: Path, domain: str | None = None) -> list[Entry]:
    """In the order of their domains and versions."""
    entries = []
    for note in (root / FOLDER).glob(f"{folder_name(domain) if domain else '*'}/*.json"):
        try:
            place: Any = {"type": EntryType.MODELS, "path": note.with_suffix(".pt"), "rows": 0}
            entries.append(Entry(**json.loads(note.read_bytes()), **place))
        except (ValueError, TypeError) as error:
            raise StoreError(f"cannot read {note}: {error}") from None
    return sorted(entries, key=lambda entry: (entry.domain, entry.version))


def shelve(
    archive: Archive, domain: str, path: Path, metadata: dict[str, Any], version: int | None = None
) -> Entry:
    """Keep a copy under `version`, or under the next one."""
    model = path.read_bytes()
    with archive.catalog.writing() as catalog:
        models = shelved(archive.root, check_name(domain))
        taken = {entry.version for entry in models + catalog.entries(domain, EntryType.MODELS)}
        if version in taken:
            raise StoreError(f"{domain}: there is a model of version {version} already")
        version = version or max(taken, default=0) + 1
        if catalog.domains(domain):
            catalog.claim_version(domain, EntryType.MODELS, version)
        target = archive.root / FOLDER / folder_name(domain) / f"{version:06}.pt"
        entry = Entry(domain, EntryType.MODELS, version, target, 0, metadata, time.time())
        note = {key: getattr(entry, key) for key in ("domain", "version", "metadata", "created")}
        write_whole(target, model)
        write_whole(target.with_suffix(".json"), json.dumps(note).encode())
    return entry


def unshelve(entry: Entry) -> None:
    entry.path.with_suffix(".json").unlink()
    entry.path.unlink(missing_ok=True)
