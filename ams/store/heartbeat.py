"""Heartbeats: a service's periodic record in the catalog, with its timers and counters."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

from ams.data.meter import Meter
from ams.errors import BrokerError, StoreError
from ams.store.catalog import Catalog
from ams.store.history import ServiceRecord

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
# A service that is silent for this long counts as dead. A heartbeat can be 20 s late when it waits
# for a broker.
DEAD_SECONDS = 30.0


class ServiceRole(StrEnum):
    """The kinds of service that send heartbeats."""

    STAGER = "stager"
    ORCHESTRATOR = "orchestrator"


def remote_services(catalog: Catalog) -> list[ServiceRecord]:
    """The live services on other hosts, whose file locks may not be visible from this one."""
    with catalog.reading() as transaction:
        services = transaction.history.services()
    return [each for each in services if each.host != _host() and is_alive(each, time.time())]


def is_alive(service: ServiceRecord, now: float) -> bool:
    return not service.stopped and now - service.heard < DEAD_SECONDS


def _host() -> str:
    return socket.gethostname()[:64]


@contextmanager
def send_heartbeats(
    catalog: Catalog,
    role: ServiceRole,
    meter: Meter,
    waiting: Callable[[], int | None] | None = None,
) -> Iterator[None]:
    """Record `meter` at the start, every `HEARTBEAT_SECONDS` and at the end, ignoring failures.

    `waiting` returns the depth of the service's queue, and may block.
    """
    identity = uuid.uuid4().hex, role, _host(), time.time()
    done, lock = threading.Event(), threading.Lock()

    def queue_depth() -> int | None:
        with suppress(BrokerError):
            return waiting() if waiting else None
        return None

    def record(depth: int | None, *, stopped: bool) -> None:
        service = ServiceRecord(*identity, time.time(), stopped, depth, meter.copy())
        try:
            with catalog.writing() as transaction:
                transaction.history.put_service(service)
        except StoreError as error:
            log.debug("the %s cannot record its timings: %s", role, error)

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            depth = queue_depth()
            with lock:
                if not done.is_set():
                    record(depth, stopped=False)

    record(None, stopped=False)
    threading.Thread(target=beat, name="ams-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        with lock:
            done.set()
            record(queue_depth(), stopped=True)
