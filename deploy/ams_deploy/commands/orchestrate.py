"""`ams orchestrate`."""

import signal
import threading
from contextlib import ExitStack
from typing import Annotated

import typer

from ams.settings import DEFAULT_NAMESPACE
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    BrokerOption,
    NamespaceOption,
    StoreOption,
    set_by,
)


def orchestrate(
    store: StoreOption = DEFAULT_STORE,
    broker: BrokerOption = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    until_trained: Annotated[
        bool,
        typer.Option(
            "--until-trained",
            help="Exit after one round for each domain that lacks a model. So does SIGUSR1.",
        ),
    ] = False,
) -> None:
    """Train and publish models as rows arrive, until SIGTERM or the message `terminate`.

    Example: ams orchestrate --store ams-store
    """
    stop, finish = set_by(signal.SIGTERM, signal.SIGINT), set_by(signal.SIGUSR1)
    if until_trained:
        finish.set()
    from ams.store.archive import Archive
    from ams_orchestrator.orchestrator import Orchestrator, Prompts
    from ams_orchestrator.schedulers.local import LocalScheduler

    prompts, control = Prompts(stop, finish, threading.Event()), None
    with ExitStack() as stack:
        if broker:
            from ams.rabbit.address import Address
            from ams.rabbit.control import NEW_DATA, TERMINATE, RabbitControl
            from ams.rabbit.topology import Topology

            reactions = {TERMINATE: stop.set, NEW_DATA: prompts.new_data.set}
            control = RabbitControl(Address.of(broker), Topology(namespace), reactions)
            stack.callback(control.close)
            control.connect(must=False)
        Orchestrator(Archive(store), LocalScheduler(), control).run(prompts)
