"""The services of a run: its relays, its stagers and its orchestrator."""

import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from ams.errors import AMSError, StoreError
from ams.files import write_private
from ams_deploy.partitions import ML, STAGE
from ams_deploy.plan import Plan
from ams_deploy.service import Service, service_spec
from ams_orchestrator.schedulers.interface import Resources
from ams_orchestrator.schedulers.local import LocalScheduler
from ams_orchestrator.schedulers.place import Backend, Place

_RELAY_STOP_SECONDS = 15


class Staff:
    """The orchestrator is light and must reach the scheduler, so it runs on this host."""

    def __init__(
        self,
        plan: Plan,
        places: Mapping[str, Place],
        environment: dict[str, str],
        say: Callable[[str], None],
    ) -> None:
        self._say = say
        self._store, services = plan.setting.store, plan.services
        self._here, self._training = LocalScheduler(), places.get(ML)
        self._stagers: list[Service] = []
        self._orchestrator: Service | None = None
        self._relays = _relays(plan, environment, say) if environment.get("AMS_BROKER") else None
        if STAGE in places:
            words, scheduler = ("stage", *services.stage_flags), places[STAGE].open()
            spec = service_spec(services.module, words, self._store, environment, services.stager)
            self._stagers = [Service(spec, scheduler, say) for _ in range(services.stagers)]
        if self._training:
            words = ("orchestrate", *_orchestrate_flags(plan, self._training))
            spec = service_spec(services.module, words, self._store, environment, Resources())
            self._orchestrator = Service(replace(spec, leaves_jobs=True), self._here, say)

    def keep_up(self) -> None:
        for service in filter(None, (self._relays, self._orchestrator, *self._stagers)):
            service.keep_up()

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
        if service := self._orchestrator:
            if service.job and service.job.status.code is None:
                self._here.signal(service.job.id, signal.SIGUSR1)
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
        if self._orchestrator and not self._orchestrator.stop() and self._training:
            from ams_orchestrator.crew import dismiss_orphans

            with suppress(StoreError):  # they are another orchestrator's
                dismiss_orphans(self._store, self._training.open())

    def _stop_relays(self) -> None:
        """They deliver what ranks that were killed have left on their nodes."""
        if self._relays:
            with suppress(AMSError):
                self._relays.stop(_RELAY_STOP_SECONDS)


def _relays(plan: Plan, environment: dict[str, str], say: Callable[[str], None]) -> Service | None:
    """One on each of the simulation's nodes where a job can run beside it. Ranks start the rest."""
    nodes = plan.layout.simulation.nodes
    if plan.allocation.queued:
        return None
    if plan.jobs and plan.root.backend is Backend.SLURM:
        place = Place(Backend.SLURM, None, tuple(node.name for node in nodes), shared=True)
        size = Resources(nodes=len(nodes), tasks=len(nodes))
    elif any(node.here for node in nodes):
        place, size = Place(), Resources()
    else:
        return None
    spec = service_spec("ams_deploy", ("relay", "--stay"), plan.setting.store, environment, size)
    return Service(spec, place.open(), say)


def _orchestrate_flags(plan: Plan, place: Place) -> list[str]:
    services, partition = plan.services, plan.layout.ml
    flags = ["--scheduler", place.backend.value, "--standby", *services.orchestrate_flags]
    flags += ["--uri", place.uri] if place.uri else []
    flags += [word for node in place.nodes for word in ("--node", node)]
    flags += ["--shared"] if place.shared else []
    owned = not (partition.shared or plan.allocation.queued)
    if cores := services.training_cores or (owned and partition.cores):
        flags += ["--cores", str(cores)]
    flags += ["--gpus", str(partition.gpus)]
    if services.domains:
        path = plan.setting.store / "work" / "domains.json"
        write_private(path, services.domains)
        flags += ["--domains", str(path)]
    return flags
