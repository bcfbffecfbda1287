"""Supervises the services of a run: its relays, its stagers and its orchestrator."""

import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ams.errors import AMSError, StoreError
from ams.files import write_private
from ams_deploy.partitions import ML, STAGE
from ams_deploy.plan import DeploymentPlan
from ams_deploy.service import ManagedService, service_spec
from ams_orchestrator.schedulers.interface import Resources
from ams_orchestrator.schedulers.local import LocalScheduler
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind

if TYPE_CHECKING:
    from ams.store.writer import StoreWriter

_RELAY_STOP_SECONDS = 15


class ServiceSupervisor:
    """Starts, restarts, drains and stops a run's services.

    The orchestrator always runs on this host, since it is light and must reach the scheduler.
    """

    def __init__(
        self,
        plan: DeploymentPlan,
        targets: Mapping[str, JobTarget],
        environment: dict[str, str],
        say: Callable[[str], None],
    ) -> None:
        self._say = say
        self._store, services = plan.settings.store, plan.services
        self._local, self._training = LocalScheduler(), targets.get(ML)
        self._stagers: list[ManagedService] = []
        self._orchestrator: ManagedService | None = None
        self._dismissed = False  # whether the orchestrator has no last round to give
        self._relays = _relays(plan, environment, say) if environment.get("AMS_BROKER") else None
        if STAGE in targets:
            words, scheduler = ("stage", *services.stage_flags), targets[STAGE].open()
            spec = service_spec(services.module, words, self._store, environment, services.stager)
            self._stagers = [ManagedService(spec, scheduler, say) for _ in range(services.stagers)]
        if self._training:
            words = ("orchestrate", *_orchestrate_flags(plan, self._training))
            spec = service_spec(services.module, words, self._store, environment, Resources())
            self._orchestrator = ManagedService(replace(spec, leaves_jobs=True), self._local, say)

    def ensure_running(self) -> None:
        for service in filter(None, (self._relays, self._orchestrator, *self._stagers)):
            service.ensure_running()

    def dismiss_starting(self, store: "StoreWriter", run: str) -> None:
        """End the services that are still starting, if the launcher can do what is left."""
        from ams_deploy.short_runs import may_need_training, stage_last_frames

        if not all(stager.is_starting for stager in self._stagers):
            return
        for stager in self._stagers:
            stager.stop(grace=0)
        if not stage_last_frames(store):
            return
        self._stagers = []
        service = self._orchestrator
        if service and service.is_starting and not may_need_training(store, run):
            service.stop(grace=0)
            self._dismissed = True

    def drain(self, give_up: Callable[[], bool]) -> bool:
        """Commit every row, and say whether that worked."""
        self._stop_relays()
        for stager in self._stagers:
            with suppress(AMSError):
                if stager.job and stager.job.status.code is None:
                    stager.job.stop()
                else:
                    stager.stop()
        finished = [stager.finish("--until-idle", give_up) for stager in self._stagers]
        return all(finished)

    def train_last(self, give_up: Callable[[], bool]) -> None:
        """Give each domain that lacks a model one more round."""
        if (service := self._orchestrator) and not self._dismissed:
            if service.job and service.job.status.code is None:
                self._local.signal(service.job.id, signal.SIGUSR1)
            else:
                service.stop()
            if not service.finish("--until-trained", give_up) and give_up():
                self._say(
                    "the last training is cut off; `ams orchestrate --until-trained` redoes it"
                )

    def stop(self) -> None:
        self._stop_relays()
        for stager in self._stagers:
            with suppress(AMSError):
                stager.stop()
        service = self._orchestrator
        if service and service.has_been_started and not service.stop() and self._training:
            from ams_orchestrator.job_manager import cancel_orphans

            with suppress(StoreError):  # another orchestrator has taken the jobs over
                cancel_orphans(self._store, self._training.open())

    def _stop_relays(self) -> None:
        """Stop the relays, with time to deliver the frames that killed ranks have left behind."""
        if self._relays:
            with suppress(AMSError):
                self._relays.stop(_RELAY_STOP_SECONDS)


def _relays(
    plan: DeploymentPlan, environment: dict[str, str], say: Callable[[str], None]
) -> ManagedService | None:
    """A service with one relay on each simulation node, where the scheduler allows that.

    On other nodes, the first rank starts the relay.
    """
    nodes = plan.layout.simulation.nodes
    if plan.allocation.queued:
        return None
    if plan.jobs and plan.root.backend is SchedulerKind.SLURM:
        target = JobTarget(
            SchedulerKind.SLURM, None, tuple(node.name for node in nodes), shared=True
        )
        size = Resources(nodes=len(nodes), tasks=len(nodes))
    elif any(node.here for node in nodes):
        target, size = JobTarget(), Resources()
    else:
        return None
    spec = service_spec("ams_deploy", ("relay", "--stay"), plan.settings.store, environment, size)
    return ManagedService(spec, target.open(), say)


def _orchestrate_flags(plan: DeploymentPlan, target: JobTarget) -> list[str]:
    services, partition = plan.services, plan.layout.ml
    flags = ["--scheduler", target.backend.value, "--standby", *services.orchestrate_flags]
    flags += ["--uri", target.uri] if target.uri else []
    flags += [word for node in target.nodes for word in ("--node", node)]
    flags += ["--shared"] if target.shared else []
    owned = not (partition.shared or plan.allocation.queued)
    if cores := services.training_cores or (owned and partition.cores):
        flags += ["--cores", str(cores)]
    flags += ["--gpus", str(partition.gpus)]
    if services.domains:
        path = plan.settings.store / "work" / "domains.json"
        write_private(path, services.domains)
        flags += ["--domains", str(path)]
    return flags
