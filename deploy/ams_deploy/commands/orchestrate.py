"""`ams orchestrate`."""

import signal
import threading
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

import typer

from ams.errors import InputError
from ams.settings import DEFAULT_NAMESPACE
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    BrokerOption,
    NamespaceOption,
    SchedulerOption,
    StoreOption,
    signal_event,
)
from ams_orchestrator.schedulers.target import JobTarget, detect_scheduler


def orchestrate(
    context: typer.Context,
    store: StoreOption = DEFAULT_STORE,
    broker: BrokerOption = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    domains: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A workflow, or a file with only its `domains`."),
    ] = None,
    scheduler: SchedulerOption = None,
    uri: Annotated[str | None, typer.Option(help="A Flux instance to submit to.")] = None,
    node: Annotated[
        list[str] | None, typer.Option(help="Keep to this Slurm node or Flux rank; repeatable.")
    ] = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="Train on cores that other jobs hold.")
    ] = False,
    cores: Annotated[
        int | None, typer.Option(min=1, help="For all training. Default: a quarter of a node.")
    ] = None,
    gpus: Annotated[int, typer.Option(min=0, help="For all training.")] = 0,
    allow_remote_jobs: Annotated[
        bool,
        typer.Option(
            "--allow-remote-jobs",
            help="Let whoever can log in to the broker name commands for this to run.",
        ),
    ] = False,
    until_trained: Annotated[
        bool,
        typer.Option(
            "--until-trained",
            help="Exit after one round for each domain that lacks a model. So does SIGUSR1.",
        ),
    ] = False,
    standby: Annotated[
        bool,
        typer.Option("--standby", help="If the store has an orchestrator, wait to take over."),
    ] = False,
) -> None:
    """Train and publish models as rows arrive, until SIGTERM or the message `terminate`.

    Example: ams orchestrate --store ams-store --domains workflow.toml
    """
    # A caller that also reacts to these signals passes its own events in the context.
    stop, finish = context.obj or (
        signal_event(signal.SIGTERM, signal.SIGINT),
        signal_event(signal.SIGUSR1),
    )
    if until_trained:
        finish.set()
    from ams.store.writer import StoreWriter
    from ams_orchestrator.config import OrchestratorConfig
    from ams_orchestrator.lease import orchestrator_lease
    from ams_orchestrator.orchestrator import ControlEvents, Orchestrator
    from ams_orchestrator.standby import stand_by
    from ams_orchestrator.steps import ResourceBudget

    backend = scheduler or detect_scheduler(uri)
    engine = JobTarget(backend, uri, tuple(node or ()), shared).open(outlive=True)
    cores = cores or max(1, max((n.cores for n in engine.allocation().nodes), default=0) // 4)
    recipes = {}
    if domains:
        from ams_deploy.workflow.programs import check_programs, training_tables
        from ams_deploy.workflow.reading import read_domains

        tables = read_domains(domains)
        try:
            check_programs(training_tables(tables), backend)
        except InputError as error:
            raise InputError(f"{domains}: {error}") from None
        recipes = tables.domains
    config = OrchestratorConfig(ResourceBudget(cores, gpus), recipes, allow_remote_jobs)
    events, control = ControlEvents(stop, finish, threading.Event(), SimpleQueue()), None
    store_writer, audience = StoreWriter(store), ""
    with ExitStack() as stack:
        if broker:
            from ams.rabbit.address import Address
            from ams.rabbit.control import NEW_DATA, TERMINATE, RabbitControl
            from ams.rabbit.topology import Topology

            handlers = {TERMINATE: stop.set, NEW_DATA: events.new_data.set}
            connection = Address.of(broker), Topology(namespace)
            control = RabbitControl(*connection, handlers, events.job_messages.put)
            stack.callback(control.close)
            control.connect(must=False)
            audience = f"{connection[0]} {namespace}"
        if not standby:
            stack.enter_context(orchestrator_lease(store_writer, audience))
        elif not stand_by(stack, store_writer, control, audience, events):
            return
        stated = {name: each for name, table in recipes.items() if (each := table.tolerance())}
        with store_writer.catalog.writing() as catalog:
            catalog.configure_tolerances(stated)
        Orchestrator(store_writer, engine, control, config).run(events)
