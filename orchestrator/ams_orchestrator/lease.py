"""The lease that lets only one process at a time train and publish on a store."""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ams.errors import StoreError
from ams.store.catalog import Transaction
from ams.store.heartbeat import ServiceRole, send_heartbeats
from ams.store.locks import file_lock
from ams.store.writer import StoreWriter
from ams_orchestrator.timings import meter

LEASE_SECONDS = 30.0
_BUSY = "another orchestrator or `ams train` is using this store"


@contextmanager
def orchestrator_lease(store: StoreWriter, audience: str = "") -> Iterator[None]:
    """Be the store's only orchestrator for the duration, or raise `StoreError`.

    A file lock keeps out processes on this host. Many shared file systems lock only within a host,
    so a lease in the catalog keeps out the others. If this process stalls and another takes the
    lease, every later use of the catalog raises `StoreError`.

    `audience` names the broker and the namespace that the holder publishes to.
    """
    done, holder = threading.Event(), uuid.uuid4().hex

    def keep_renewing() -> None:
        while not done.wait(LEASE_SECONDS / 4):
            with suppress(StoreError):
                _write_lease(store, holder, time.time(), audience)

    def fence(catalog: Transaction) -> None:
        if (lease := catalog.note("lease")) and lease.get("holder") != holder:
            problem = f"another orchestrator has taken over this store, on {lease['host']}"
            raise StoreError(f"{store.root}: {problem}")

    with file_lock(store.root, "orchestrate", _BUSY):
        _write_lease(store, holder, time.time(), audience)
        store.catalog.fence = fence
        renewer = threading.Thread(target=keep_renewing, name="ams-lease", daemon=True)
        renewer.start()
        try:
            with send_heartbeats(store.catalog, ServiceRole.ORCHESTRATOR, meter):
                yield
        finally:
            done.set()
            renewer.join()
            with suppress(StoreError):  # a lease that is not given back runs out
                _write_lease(store, holder, 0, audience)
            store.catalog.fence = None


def leaseholder_audience(store: StoreWriter) -> str:
    """The `audience` of the store's present or last orchestrator."""
    with store.catalog.reading() as catalog:
        return str((catalog.note("lease") or {}).get("audience", ""))


def _write_lease(store: StoreWriter, holder: str, renewed: float, audience: str) -> None:
    host = socket.gethostname()
    with store.catalog.writing() as catalog:
        lease = catalog.note("lease")
        if lease and lease["host"] != host and abs(time.time() - lease["renewed"]) < LEASE_SECONDS:
            raise StoreError(f"{store.root}: {_BUSY}, on {lease['host']}")
        lease = {"host": host, "holder": holder, "renewed": renewed, "audience": audience}
        catalog.set_note("lease", lease)
