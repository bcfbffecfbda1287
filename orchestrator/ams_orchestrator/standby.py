"""Lets several runs on one store, such as the tasks of a job array, share one orchestrator."""

import logging
from contextlib import ExitStack

from ams.errors import StoreError
from ams.store.writer import StoreWriter
from ams.transport.interface import Control
from ams_orchestrator.lease import leaseholder_audience, orchestrator_lease
from ams_orchestrator.orchestrator import ControlEvents, announce_latest

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 1.0


def stand_by(
    stack: ExitStack,
    store: StoreWriter,
    control: Control | None,
    audience: str,
    events: ControlEvents,
) -> bool:
    """Wait for the `orchestrator_lease`, and enter it in `stack`. False if the run ends first.

    Meanwhile, the active orchestrator's models are forwarded to this run's broker, if it differs.
    """
    logged = False
    while True:
        try:
            stack.enter_context(orchestrator_lease(store, audience))
            return True
        except StoreError as error:
            if not logged:
                log.info("%s; standing by to take over", error)
            logged = True
        if control and leaseholder_audience(store) != audience:
            with store.catalog.reading() as catalog:
                domains = catalog.domains()
            for domain in domains:
                announce_latest(store, control, domain)
        if events.finish.wait(_POLL_SECONDS) or events.stop.is_set():
            return False
