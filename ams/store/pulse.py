"""A service's sign of life in the catalog, with its timers and counters."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

from ams.domain.meter import Meter
from ams.errors import BrokerError, StoreError
from ams.store.catalog import Catalog
from ams.store.history import Service

log = logging.getLogger(__name__)

PULSE_SECONDS = 2.0
# One that has been silent for this long has died. A pulse may wait 20 s for a broker's answer.
DEAD_SECONDS = 30.0


class Role(StrEnum):
    STAGER = "stager"
    ORCHESTRATOR = "orchestrator"


def services_elsewhere(catalog: Catalog) -> list[Service]:
    """Those that are alive on other hosts, whose locks may not be visible from this one."""
    with catalog.reading() as transaction:
        services = transaction.history.services()
    return [each for each in services if each.host != _host() and is_alive(each, time.time())]


def is_alive(service: Service, now: float) -> bool:
    return not service.stopped and now - service.heard < DEAD_SECONDS


def _host() -> str:
    return socket.gethostname()[:64]


@contextmanager
def pulsing(
    catalog: Catalog, role: Role, meter: Meter, waiting: Callable[[], int | None] | None = None
) -> Iterator[None]:
    """Record `meter` now, from time to time, and at the end. A failure to do so stops nothing.

    `waiting` tells the depth of the service's queue, and may take its time.
    """
    identity = uuid.uuid4().hex, role, _host(), time.time()
    done, turn = threading.Event(), threading.Lock()

    def look() -> int | None:
        with suppress(BrokerError):
            return waiting() if waiting else None
        return None

    def record(depth: int | None, *, stopped: bool) -> None:
        service = Service(*identity, time.time(), stopped, depth, meter.copy())
        try:
            with catalog.writing() as transaction:
                transaction.history.put_service(service)
        except StoreError as error:
            log.debug("the %s cannot record its timings: %s", role, error)

    def beat() -> None:
        while not done.wait(PULSE_SECONDS):
            depth = look()
            with turn:
                if not done.is_set():
                    record(depth, stopped=False)

    record(None, stopped=False)
    threading.Thread(target=beat, name="ams-pulse", daemon=True).start()
    try:
        yield
    finally:
        with turn:
            done.set()
            record(look(), stopped=True)
