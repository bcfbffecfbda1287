"""The plan of a run: all that the launcher will do, settled before anything starts."""

import math
import os
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ams.settings import Mode
from ams.store import POSTGRES_FILE
from ams_deploy.deadline import RunDeadline
from ams_deploy.partitions import (
    ML,
    SIMULATION,
    STAGE,
    PartitionLayout,
    PartitionRequest,
    partition_allocation,
)
from ams_orchestrator.schedulers.interface import Allocation, JobSpec, Resources, SchedulerError
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind, detect_scheduler


@dataclass(frozen=True)
class RunSettings:
    """A run's store, mode, broker and namespace."""

    store: Path
    mode: Mode
    broker: str | None = field(repr=False)
    namespace: str | None

    @property
    def one_host(self) -> bool:
        """Whether the catalog is SQLite, to which only one host may write."""
        return not os.path.lexists(self.store / POSTGRES_FILE)  # it raises no PermissionError


@dataclass(frozen=True)
class ServiceConfig:
    """The number, resources and command-line flags of a run's services."""

    stagers: int = 1
    stager: Resources = field(default_factory=Resources)
    stage_flags: tuple[str, ...] = ()
    training_cores: int | None = None  # where the cores are shared
    orchestrate_flags: tuple[str, ...] = ()
    domains: str = ""  # the text of the orchestrator's file
    last_training_seconds: float = 60.0  # for the domains that end the run without a model
    module: str = "ams_deploy"  # that has the commands `stage` and `orchestrate`


@dataclass(frozen=True)
class DeploymentPlan:
    """A run's settings, partitions, deadline, services and simulation.

    Either `command` runs in the foreground, or `jobs` run in the simulation partition.
    """

    settings: RunSettings
    root: JobTarget
    allocation: Allocation
    layout: PartitionLayout
    deadline: RunDeadline
    services: ServiceConfig = field(default_factory=ServiceConfig)
    command: tuple[str, ...] = ()
    jobs: Mapping[str, JobSpec] = field(default_factory=dict)
    queue_limit: float | None = None

    @property
    def spans_hosts(self) -> bool:
        return not all(node.here for partition in self.layout for node in partition.nodes)


def plan_command(
    command: list[str],
    settings: RunSettings,
    named: SchedulerKind | None,
    say: Callable[[str], None],
) -> DeploymentPlan:
    """The plan for `ams run`. The command may use any core, so the services share cores."""
    root = JobTarget(named or detect_scheduler())
    try:
        scheduler = root.open()
        allocation = scheduler.allocation()
    except SchedulerError as error:
        if named:
            raise
        say(f"{error}; training runs on this machine")
        root = JobTarget()
        scheduler = root.open()
        allocation = scheduler.allocation()
    service = PartitionRequest({"a service": Resources()})
    demands = {SIMULATION: PartitionRequest({}), ML: service, STAGE: service}
    layout = partition_allocation(allocation, demands, spare=False, one_host=settings.one_host)
    deadline = RunDeadline(scheduler, allocation.seconds_left)
    return DeploymentPlan(settings, root, allocation, layout, deadline, command=tuple(command))


def describe(plan: DeploymentPlan) -> str:
    """The plan as a table, for `--dry-run`."""
    settings, how = plan.settings, ", as batch jobs" if plan.allocation.queued else ""
    broker = settings.broker or "none; rows go through the store"
    if "://" in broker:
        from ams.rabbit.address import Address

        broker = str(Address.of(broker))
    elif broker == "private":
        broker += ", with TLS on this host's name" if plan.spans_hosts else ", on loopback"
    catalog = "SQLite" if settings.one_host else "PostgreSQL"
    table = [
        ("scheduler", f"{plan.root.backend}{how}"),
        ("store", f"{settings.store} ({catalog})"),
        ("broker", broker),
        ("mode", settings.mode),
    ]
    if plan.deadline.end < math.inf:
        table.append(("stops after", f"{plan.deadline.stop - time.monotonic():,.0f} s"))
    for name, partition in plan.layout._asdict().items():
        where = partition.uri or ", ".join(node.name for node in partition.nodes[:8])
        where += ", ..." if len(partition.nodes) > 8 else ""
        size = "cores shared with the simulation" if partition.shared else f"{partition}: {where}"
        table.append((f"{name} partition", size))
    table.append(("stagers", f"{plan.services.stagers}: {shlex.join(plan.services.stage_flags)}"))
    for name, spec in plan.jobs.items():
        size = f"{spec.resources.tasks} x {spec.resources.cores} cores"
        table.append((f"job {name}", f"{size}: {shlex.join(spec.command)} > {spec.output}"))
    return "\n".join(f"{label:<21} {text}" for label, text in table)
