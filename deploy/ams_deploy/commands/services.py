"""`ams stage` and `ams orchestrate`."""

import signal
import threading
from typing import Annotated

import typer

from ams_deploy.commands.options import DEFAULT_STORE, StoreOption


def _set_by(*signals: signal.Signals) -> threading.Event:
    event = threading.Event()
    for number in signals:
        signal.signal(number, lambda *_: event.set())
    return event


def stage(
    store: StoreOption = DEFAULT_STORE,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit when no frame is waiting.")
    ] = False,
) -> None:
    """Commit the ranks' frames to shards. On SIGTERM it takes in what has arrived, and exits.

    Example: ams stage --store ams-store --until-idle
    """
    stop = _set_by(signal.SIGTERM, signal.SIGINT)
    if until_idle:
        stop.set()
    from ams.store.archive import Archive
    from ams_stage.stager import Stager

    archive = Archive(store)
    done = Stager(archive, archive.directory).run(stop)
    print(f"staged {done.rows:,} rows in {done.shards:,} shards; {done.quarantined:,} quarantined")


def orchestrate(
    store: StoreOption = DEFAULT_STORE,
    until_trained: Annotated[
        bool,
        typer.Option(
            "--until-trained",
            help="Exit once each domain with enough rows has been trained. SIGUSR1 does the same.",
        ),
    ] = False,
) -> None:
    """Train and publish models as rows arrive, until SIGTERM.

    Example: ams orchestrate --store ams-store
    """
    stop, finish = _set_by(signal.SIGTERM, signal.SIGINT), _set_by(signal.SIGUSR1)
    if until_trained:
        finish.set()
    from ams.store.archive import Archive
    from ams_orchestrator.orchestrator import Orchestrator
    from ams_orchestrator.schedulers.local import LocalScheduler

    Orchestrator(Archive(store), LocalScheduler()).run(stop, finish)
