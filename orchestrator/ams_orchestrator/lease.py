"""The lease that lets only one process at a time train and publish on a store."""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ams.errors import StoreError
from ams.store.archive import Archive
from ams.store.catalog import Transaction
from ams.store.locks import holding
from ams.store.pulse import Role, pulsing
from ams_orchestrator.timings import meter

LEASE_SECONDS = 30.0
_BUSY = "another orchestrator or `ams train` is using this store"


@contextmanager
def sole_orchestrator(archive: Archive, audience: str = "") -> Iterator[None]:
    """Only one process at a time may train and publish on a store.

    Many shared file systems lock only within a host, so other hosts are kept out by a lease. If
    this process stalls and another takes the lease, each further use of the archive's catalog
    raises `StoreError`. `audience` names the broker and namespace that the holder publishes to.
    """
    done, holder = threading.Event(), uuid.uuid4().hex

    def keep_renewing() -> None:
        while not done.wait(LEASE_SECONDS / 4):
            with suppress(StoreError):
                _lease(archive, holder, time.time(), audience)

    def fence(catalog: Transaction) -> None:
        if (lease := catalog.note("lease")) and lease.get("holder") != holder:
            problem = f"another orchestrator has taken over this store, on {lease['host']}"
            raise StoreError(f"{archive.root}: {problem}")

    with holding(archive.root, "orchestrate", _BUSY):
        _lease(archive, holder, time.time(), audience)
        archive.catalog.fence = fence
        renewer = threading.Thread(target=keep_renewing, name="ams-lease", daemon=True)
        renewer.start()
        try:
            with pulsing(archive.catalog, Role.ORCHESTRATOR, meter):
                yield
        finally:
            done.set()
            renewer.join()
            with suppress(StoreError):  # a lease that is not given back runs out
                _lease(archive, holder, 0, audience)
            archive.catalog.fence = None


def served_audience(archive: Archive) -> str:
    """The `audience` of the store's present or last orchestrator."""
    with archive.catalog.reading() as catalog:
        return str((catalog.note("lease") or {}).get("audience", ""))


def _lease(archive: Archive, holder: str, renewed: float, audience: str) -> None:
    host = socket.gethostname()
    with archive.catalog.writing() as catalog:
        lease = catalog.note("lease")
        if lease and lease["host"] != host and abs(time.time() - lease["renewed"]) < LEASE_SECONDS:
            raise StoreError(f"{archive.root}: {_BUSY}, on {lease['host']}")
        lease = {"host": host, "holder": holder, "renewed": renewed, "audience": audience}
        catalog.set_note("lease", lease)
