"""`ams stage` and `ams import`."""

import signal
from contextlib import ExitStack, closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import InputError
from ams.settings import DEFAULT_NAMESPACE
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    BrokerOption,
    NamespaceOption,
    StoreOption,
    set_by,
)


class Policy(StrEnum):
    SEQUENTIAL = "sequential"
    THREAD = "thread"
    PROCESS = "process"


def stage(
    store: StoreOption = DEFAULT_STORE,
    broker: BrokerOption = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the namespace's data queue.")
    ] = None,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit when no frame is waiting.")
    ] = False,
    load: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The Python file of a user action.")
    ] = None,
    name: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Its class.")] = None,
    policy: Annotated[Policy, typer.Option(help="Where rows are written.")] = Policy.THREAD,
) -> None:
    """Commit the ranks' frames to shards.

    On SIGTERM, SIGUSR1 or the message `terminate`, it takes in what is waiting and exits.

    Example: ams stage --store ams-store --broker credentials.json --until-idle
    """
    stop = set_by(signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
    if bool(load) != bool(name):
        raise InputError("--load and --class go together")
    if queue and not broker:
        raise InputError("--queue needs --broker")
    from ams.transport.directory import DirectoryTransport
    from ams_stage.action import ActionSource
    from ams_stage.policies import POLICIES
    from ams_stage.stager import Stager, among_stagers

    action = ActionSource(load.absolute(), name) if load and name else None
    with ExitStack() as stack:
        submit = stack.enter_context(POLICIES[policy](store.absolute(), action))
        stack.enter_context(among_stagers(store))
        stager = Stager(DirectoryTransport(store), submit)
        if broker:
            from ams.rabbit.address import Address
            from ams.rabbit.control import TERMINATE, RabbitControl
            from ams.rabbit.downlink import RabbitDownlink
            from ams.rabbit.topology import Topology

            place = Address.of(broker), Topology(namespace)
            control = stack.enter_context(closing(RabbitControl(*place, {TERMINATE: stop.set})))
            control.connect(must=until_idle)
            source = stack.enter_context(closing(RabbitDownlink(*place, queue)))
            stager = Stager(source, submit, control)
        staged = stager.run(stop, until_idle=until_idle)
    print(staged)


def import_(
    files: Annotated[list[Path], typer.Argument(exists=True, metavar="FILE...")],
    store: StoreOption = DEFAULT_STORE,
    domain: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the frames' own.")
    ] = None,
) -> None:
    """Stage frames from files or folders, such as a spool. Exits with 1 if any is quarantined.

    The files stay, and a frame that the store already has is not stored again.

    Example: ams import --store ams-store ams-spool
    """
    from ams_stage.frames import import_frames

    staged = import_frames(store.absolute(), files, domain)
    print(staged)
    raise typer.Exit(1 if staged.quarantined else 0)
