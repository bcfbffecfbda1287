"""Removing entries, and rebuilding the catalog from the files."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ams.errors import FormatError, StoreError
from ams.model.file import read_model
from ams.store import POSTGRES_FILE
from ams.store.archive import Archive, holding, list_shard
from ams.store.catalog import Entry, EntryType
from ams.store.database import SQLITE_FILE, DamagedCatalog, use_postgres
from ams.store.shard import read_shard, write_shard
from ams.store.training import is_selection
from ams.transport.frame import FrameId
from ams.transport.messages import Origin


@contextmanager
def _alone(root: Path) -> Iterator[None]:
    busy = "a run is using this store; try again when it has ended"
    with holding(root, "stage", busy), holding(root, "orchestrate", busy):
        yield


def remove_entries(archive: Archive, domain: str, entries: list[Entry]) -> None:
    """Delete entries with their files. Training then starts over from the rows that are left."""
    with _alone(archive.root):
        in_use = archive.model_in_use(domain)
        models = [entry.version for entry in entries if entry.type is EntryType.MODELS]
        if in_use and in_use.card.version in models:
            archive.publish(domain, None)
        if archive.pins().get(domain) in models:
            archive.pin(domain, None)
        with archive.catalog.writing() as catalog:
            if len(models) < len(entries):
                selections = filter(is_selection, catalog.entries(domain, EntryType.DATA))
                entries = [*entries, *selections]
                shutil.rmtree(archive.work_folder(domain), ignore_errors=True)
            catalog.forget_training(domain)
            for entry in entries:
                catalog.remove_entry(entry)
        for entry in entries:
            entry.path.unlink(missing_ok=True)


def remove_domain(archive: Archive, domain: str) -> None:
    """Delete all that the store knows of a domain, so that its name can take other fields."""
    with archive.catalog.reading() as catalog:
        entries = catalog.entries(domain)
    remove_entries(archive, domain, entries)
    with _alone(archive.root), archive.catalog.writing() as catalog:
        catalog.forget_domain(domain)
        archive.unpublish(domain)
        shutil.rmtree(archive.work_folder(domain), ignore_errors=True)


@dataclass
class Rebuilt:
    """What a rebuild changed, and the files that it had to leave out."""

    added: int = 0
    dropped: int = 0
    problems: list[str] = field(default_factory=list)


def rebuild(root: Path) -> Rebuilt:
    """Make the catalog agree with the files. A damaged one is set aside first."""
    with _alone(root):
        try:
            return _reconcile(Archive(root))
        except DamagedCatalog:
            _set_sqlite_aside(root, "damaged")
            return _reconcile(Archive(root))


def move_to_postgres(root: Path, url: str) -> Rebuilt:
    """Give a new or filled store a catalog in PostgreSQL, built from its files."""
    with _alone(root):
        if (root / POSTGRES_FILE).exists():
            raise StoreError(
                f"{root} has its catalog in PostgreSQL already, as {POSTGRES_FILE} says"
            )
        use_postgres(root, url)
        _set_sqlite_aside(root, "replaced")
        return _reconcile(Archive(root))


def _set_sqlite_aside(root: Path, why: str) -> None:
    for path in list(root.glob(f"{SQLITE_FILE}*")):
        path.rename(root / f"{why}-{time.time_ns()}-{path.name}")


def _reconcile(archive: Archive) -> Rebuilt:
    outcome = Rebuilt()
    stored: set[FrameId] = set()
    with archive.catalog.reading() as catalog:
        entries = catalog.entries()
    for entry in entries:
        try:
            if entry.type is EntryType.MODELS:
                read_model(entry.path)
            else:
                stored.update(read_shard(entry.path).frames)
        except FormatError as error:
            outcome.problems.append(
                str(error) if entry.path.exists() else f"{entry.path} is missing"
            )
            outcome.dropped += 1
            with archive.catalog.writing() as catalog:
                catalog.remove_entry(entry)

    listed = {entry.path for entry in entries}
    for type in EntryType:
        pattern = "*.safetensors" if type is EntryType.MODELS else "*.h5"
        for path in sorted(set((archive.root / type).rglob(pattern)) - listed):
            try:
                if type is EntryType.MODELS:
                    outcome.added += _adopt_model(archive, path)
                else:
                    outcome.added += _adopt_shard(archive, path, type, stored)
            except FormatError as error:
                outcome.problems.append(str(error))
    return outcome


def _adopt_shard(archive: Archive, path: Path, type: EntryType, stored: set[FrameId]) -> bool:
    shard = read_shard(path)
    if repeated := stored.intersection(shard.frames):
        shard = shard.without(repeated)
        if len(shard.rows):
            write_shard(path, shard)
    # A selection names its sources by version, and a rebuild may have renumbered them.
    if not len(shard.rows) or is_selection(shard):
        path.unlink()
        return False
    if conflict := archive.register(shard.origin):
        raise FormatError(f"cannot list {path}: {conflict}")
    with archive.catalog.writing() as catalog:
        catalog.add_frames(shard.frames)
        list_shard(catalog, shard, type, path)
    stored.update(shard.frames)
    return True


def _adopt_model(archive: Archive, path: Path) -> bool:
    model = read_model(path)
    domain, version = model.card.domain, model.card.version
    if domain is None:
        raise FormatError(f"cannot list {path}: it names no domain; use `ams store add`")
    with archive.catalog.reading() as catalog:
        known = catalog.domains(domain)
        taken = version in [entry.version for entry in catalog.entries(domain, EntryType.MODELS)]
    conflict = archive.register(Origin(domain, model.schema, None if known else model.tolerance))
    if conflict or taken:
        raise FormatError(f"cannot list {path}: {conflict or f'version {version} is taken'}")
    with archive.catalog.writing() as catalog:
        catalog.claim_version(domain, EntryType.MODELS, version)
        catalog.add_entry(domain, EntryType.MODELS, version, path, model.card.metadata)
    return True
