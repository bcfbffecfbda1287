"""Removing entries, and rebuilding the catalog from the files."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ams.domain.names import folder_name
from ams.errors import StoreError
from ams.store import POSTGRES_FILE
from ams.store.archive import Archive
from ams.store.catalog import Catalog, Entry, EntryType
from ams.store.database import SQLITE_FILE, DamagedCatalog, has_catalog, use_postgres
from ams.store.locks import holding
from ams.store.pulse import Role, services_elsewhere
from ams.store.recovery import Rebuilt, reconcile
from ams.store.training import is_selection
from ams.transport.messages import Publication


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
        models = [entry.version for entry in entries if entry.type is EntryType.MODELS]
        if archive.version_in_use(domain) in models:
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
        archive.publications.publish(catalog, Publication(0, domain, None))  # ranks drop it too
        shutil.rmtree(archive.work_folder(domain), ignore_errors=True)
        for type in EntryType:  # or a rebuild would bring the domain back from unlisted files
            shutil.rmtree(archive.root / type / folder_name(domain), ignore_errors=True)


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


def _set_sqlite_aside(root: Path, why: str) -> None:
    for path in list(root.glob(f"{SQLITE_FILE}*")):
        path.rename(root / f"{why}-{time.time_ns()}-{path.name}")


def _rebuild(root: Path) -> Rebuilt:
    archive = Archive(root, recover=False)
    with archive.catalog.writing() as catalog:
        return reconcile(archive.root, catalog, archive.publications)
