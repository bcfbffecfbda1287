"""Maintenance of an idle store: removing entries, and rebuilding or moving the catalog."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ams.data.names import folder_name
from ams.errors import StoreError
from ams.store import POSTGRES_FILE
from ams.store.catalog import Catalog, Entry, EntryType
from ams.store.database import SQLITE_FILE, DamagedCatalog, has_catalog, use_postgres
from ams.store.heartbeat import ServiceRole, remote_services
from ams.store.locks import file_lock
from ams.store.recovery import RebuildReport, reconcile
from ams.store.training import is_selection
from ams.store.writer import StoreWriter
from ams.transport.messages import Publication


@contextmanager
def _exclusive_access(root: Path) -> Iterator[None]:
    """Raise `StoreError` if a service is using the store, and keep new ones out meanwhile.

    File locks cover this host. Services on other hosts are detected by their heartbeats.
    """
    busy, later = "a run is using this store", "try again when it has ended"
    with (
        file_lock(root, "stage", f"{busy}; {later}"),
        file_lock(root, "orchestrate", f"{busy}; {later}"),
    ):
        with suppress(DamagedCatalog):  # no service can be using a damaged catalog
            if has_catalog(root) and (remote := remote_services(Catalog(root))):
                raise StoreError(f"{root}: {busy}, on {remote[0].host}; {later}")
        yield


def stager_is_running(store: StoreWriter) -> bool:
    """Whether a stager holds the store's lock here, or sends heartbeats from another host."""
    with suppress(StoreError), file_lock(store.root, "stage", ""):
        return any(each.role == ServiceRole.STAGER for each in remote_services(store.catalog))
    return True


def remove_entries(store: StoreWriter, domain: str, entries: list[Entry]) -> None:
    """Delete entries with their files. Training then starts over from the rows that are left."""
    with _exclusive_access(store.root):
        models = [entry.version for entry in entries if entry.type is EntryType.MODELS]
        if store.version_in_use(domain) in models:
            store.publish(domain, None)
        if store.pins().get(domain) in models:
            store.pin(domain, None)
        with store.catalog.writing() as catalog:
            if len(models) < len(entries):
                selections = filter(is_selection, catalog.entries(domain, EntryType.DATA))
                entries = [*entries, *selections]
                shutil.rmtree(store.work_folder(domain), ignore_errors=True)
            catalog.forget_training_state(domain)
            for entry in entries:
                catalog.remove_entry(entry)
        for entry in entries:
            entry.path.unlink(missing_ok=True)


def remove_domain(store: StoreWriter, domain: str) -> None:
    """Delete all that the store knows of a domain, so that its name can take other fields."""
    with store.catalog.reading() as catalog:
        entries = catalog.entries(domain)
    remove_entries(store, domain, entries)
    with _exclusive_access(store.root), store.catalog.writing() as catalog:
        catalog.forget_domain(domain)
        store.publications.publish(catalog, Publication(0, domain, None))  # ranks drop it too
        shutil.rmtree(store.work_folder(domain), ignore_errors=True)
        for type in EntryType:  # or a rebuild would bring the domain back from unlisted files
            shutil.rmtree(store.root / type / folder_name(domain), ignore_errors=True)


def rebuild(root: Path) -> RebuildReport:
    """Make the catalog agree with the files. A damaged one is set aside first."""
    with _exclusive_access(root):
        try:
            return _rebuild(root)
        except DamagedCatalog:
            _set_sqlite_aside(root, "damaged")
            return _rebuild(root)


def move_to_postgres(root: Path, url: str) -> RebuildReport:
    """Move a new or existing store's catalog to PostgreSQL, by rebuilding it there."""
    with _exclusive_access(root):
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


def _rebuild(root: Path) -> RebuildReport:
    store = StoreWriter(root, recover=False)
    with store.catalog.writing() as catalog:
        return reconcile(store.root, catalog, store.publications)
