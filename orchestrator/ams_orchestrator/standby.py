"""Lets several runs on one store, such as the tasks of a job array, share one orchestrator."""

import logging
from contextlib import ExitStack

from ams.errors import StoreError
from ams.store.archive import Archive
from ams.transport.interface import Control
from ams_orchestrator.lease import served_audience, sole_orchestrator
from ams_orchestrator.orchestrator import Prompts, announce_latest

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 1.0


def stand_by(
    stack: ExitStack, archive: Archive, control: Control | None, audience: str, prompts: Prompts
) -> bool:
    """Wait to become the store's `sole_orchestrator`, in `stack`. False if the run ends first.

    Meanwhile this run's ranks get the other's models, even if they listen to another broker.
    """
    told = False
    while True:
        try:
            stack.enter_context(sole_orchestrator(archive, audience))
            return True
        except StoreError as error:
            if not told:
                log.info("%s; standing by to take over", error)
            told = True
        if control and served_audience(archive) != audience:
            with archive.catalog.reading() as catalog:
                domains = catalog.domains()
            for domain in domains:
                announce_latest(archive, control, domain)
        if prompts.finish.wait(_POLL_SECONDS) or prompts.stop.is_set():
            return False
