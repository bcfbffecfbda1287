"""Removing entries, and rebuilding the catalog from the files."""

import logging
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from ams.domain.names import folder_name
from ams.errors import FormatError, StoreError
from ams.model.file import read_model
from ams.store import POSTGRES_FILE
from ams.store.archive import Archive, holding, list_shard
from ams.store.catalog import Catalog, Entry, EntryType, Transaction
from ams.store.database import SQLITE_FILE, DamagedCatalog, has_catalog, use_postgres
from ams.store.pulse import Role, services_elsewhere
from ams.store.shard import read_shard, write_shard
from ams.store.training import is_selection
from ams.transport.frame import FrameId
from ams.transport.messages import Origin

log = logging.getLogger(__name__)

_Register = Callable[[Origin], str | None]


@contextmanager
def _alone(root: Path) -> Iterator[None]:
    """Locks keep out the services of this host. Those of others are known by their heartbeats."""
    busy, later = "a run is using this store", "try again when it has ended"
    with (
        holding(root, "stage", f"{busy}; {later}"),
        holding(root, "orchestrate", f"{busy}; {later}"),
    ):
        with suppress(DamagedCatalog):  # which no service can be using
            if has_catalog(root) and (remote := services_elsewhere(Catalog(root))):
                raise StoreError(f"{root}: {busy}, on {remote[0].host}; {later}")
        yield


def stager_is_running(archive: Archive) -> bool:
    with suppress(StoreError), holding(archive.root, "stage", ""):
        return any(each.role == Role.STAGER for each in services_elsewhere(archive.catalog))
    return True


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
        for type in EntryType:  # or a rebuild would bring the domain back from unlisted files
            shutil.rmtree(archive.root / type / folder_name(domain), ignore_errors=True)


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
            return _rebuild(root)
        except DamagedCatalog:
            _set_sqlite_aside(root, "damaged")
            return _rebuild(root)


def move_to_postgres(root: Path, url: str) -> Rebuilt:
    """Give a new or filled store a catalog in PostgreSQL, built from its files."""
    with _alone(root):
        if (root / POSTGRES_FILE).exists():
            raise StoreError(
                f"{root} has its catalog in PostgreSQL already, as {POSTGRES_FILE} says"
            )
        use_postgres(root, url)
        _set_sqlite_aside(root, "replaced")
        return _rebuild(root)


def recover_catalog(archive: Archive) -> None:
    """Rebuild a catalog that knows no domain, though the store has files.

    It takes one transaction, so no other process sees a part of the entries or adds its own first.
    """
    with archive.catalog.reading() as catalog:
        empty = catalog.is_empty()
    if not (empty and any(any(stored_files(archive.root, type)) for type in EntryType)):
        return
    with archive.catalog.writing() as catalog:
        if not catalog.is_empty():  # another process was quicker
            return
        outcome = _reconcile(archive, catalog)
    found = f"a rebuild found {outcome.added:,} files"
    log.warning("%s: the catalog was lost or empty; %s", archive.root, found)
    for problem in outcome.problems:
        log.warning("%s", problem)


def stored_files(root: Path, type: EntryType) -> Iterator[Path]:
    """Those in the store's folder, whether or not the catalog lists them."""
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


def _set_sqlite_aside(root: Path, why: str) -> None:
    for path in list(root.glob(f"{SQLITE_FILE}*")):
        path.rename(root / f"{why}-{time.time_ns()}-{path.name}")


def _rebuild(root: Path) -> Rebuilt:
    archive = Archive(root, recover=False)
    with archive.catalog.writing() as catalog:
        return _reconcile(archive, catalog)


def _reconcile(archive: Archive, catalog: Transaction) -> Rebuilt:
    outcome, stored, listed = Rebuilt(), set[FrameId](), set[Path]()
    for entry in catalog.entries():
        listed.add(entry.path)
        try:
            stored.update(check_file(entry))
        except FormatError as error:
            outcome.problems.append(
                str(error) if entry.path.exists() else f"{entry.path} is missing"
            )
            outcome.dropped += 1
            catalog.remove_entry(entry)

    # Shards in a row mostly have one origin, which need not be registered for each.
    register = lru_cache(maxsize=1)(partial(archive.register_in, catalog))
    for type in EntryType:
        for path in sorted(set(stored_files(archive.root, type)) - listed):
            try:
                if type is EntryType.MODELS:
                    outcome.added += _adopt_model(catalog, register, path)
                else:
                    outcome.added += _adopt_shard(catalog, register, path, type, stored)
            except FormatError as error:
                outcome.problems.append(str(error))
    return outcome


def _adopt_shard(
    catalog: Transaction, register: _Register, path: Path, type: EntryType, stored: set[FrameId]
) -> bool:
    shard = read_shard(path)
    if repeated := stored.intersection(shard.frames):
        shard = shard.without(repeated)
        if len(shard.rows):
            write_shard(path, shard)
    # A selection names its sources by version, and a rebuild may have renumbered them.
    if not len(shard.rows) or is_selection(shard):
        path.unlink()
        return False
    if conflict := register(shard.origin):
        raise FormatError(f"cannot list {path}: {conflict}")
    catalog.add_frames(shard.frames)
    list_shard(catalog, shard, type, path)
    stored.update(shard.frames)
    return True


def _adopt_model(catalog: Transaction, register: _Register, path: Path) -> bool:
    model = read_model(path)
    domain, version = model.card.domain, model.card.version
    if domain is None:
        raise FormatError(f"cannot list {path}: it names no domain; use `ams store add`")
    known = catalog.domains(domain)
    taken = catalog.chosen(domain, EntryType.MODELS, [version])
    conflict = register(Origin(domain, model.schema, None if known else model.tolerance))
    if conflict or taken:
        raise FormatError(f"cannot list {path}: {conflict or f'version {version} is taken'}")
    catalog.claim_version(domain, EntryType.MODELS, version)
    catalog.add_entry(domain, EntryType.MODELS, version, path, model.card.metadata)
    return True
