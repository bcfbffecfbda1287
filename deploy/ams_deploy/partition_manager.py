"""Sets up a plan's partitions: as sets of nodes, or under Flux as nested instances."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ams.files import atomic_write
from ams_deploy.partitions import ML, Partition
from ams_deploy.plan import DeploymentPlan
from ams_orchestrator.schedulers.interface import (
    JobSpec,
    JobState,
    Resources,
    SchedulerError,
    new_folder,
)
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind

if TYPE_CHECKING:
    from ams_orchestrator.schedulers.flux import FluxScheduler

_POLL_SECONDS = 0.05
_SHUTDOWN_SECONDS = 30
# A nested instance's command. It ends with 0 when its file is removed; a signal would fail the job.
_WHILE_FILE_EXISTS = ("/bin/sh", "-c", 'while [ -e "$0" ]; do sleep 0.2; done')
_KEEP_ALIVE_FILE = "wanted"


class PartitionManager:
    """Gives each partition a `JobTarget`, and owns the nested Flux instances that this needs."""

    def __init__(self, plan: DeploymentPlan) -> None:
        self._plan = plan
        self._nested: dict[str, Job] = {}

    def open(self, names: list[str], give_up: Callable[[], bool]) -> dict[str, JobTarget]:
        """The targets of the named partitions, once any nested instances accept jobs."""
        layout, targets = self._plan.layout._asdict(), {}
        for name in names:
            if target := self._target(name, layout[name]):
                targets[name] = target
        if waiting := [name for name in names if name not in targets]:
            from ams_orchestrator.schedulers.flux import FluxScheduler

            root = FluxScheduler(self._plan.root.uri)
            for name in waiting:
                self._nested[name] = self._nest(root, name, layout[name])
            for name in waiting:
                targets[name] = JobTarget(SchedulerKind.FLUX, self._uri(root, name, give_up))
        return targets

    def close(self) -> None:
        for job in self._nested.values():
            (job.spec.folder / _KEEP_ALIVE_FILE).unlink(missing_ok=True)
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for job in self._nested.values():
            with suppress(SchedulerError):
                if job.status.state is JobState.RUNNING:
                    job.wait(lambda: time.monotonic() > deadline)
            job.close()

    def _target(self, name: str, partition: Partition) -> JobTarget | None:
        """A partition's target, or None if it needs a nested instance."""
        plan, root = self._plan, self._plan.root
        nodes = tuple(node.name for node in partition.nodes)
        if partition.uri:
            return JobTarget(SchedulerKind.FLUX, partition.uri)
        if partition.shared:
            # Flux would let the trainer take a core that a queued simulation job is waiting for.
            beside = not plan.allocation.queued and (
                root.backend is SchedulerKind.SLURM or plan.command
            )
            if name == ML and beside and partition.nodes[0].here:
                return JobTarget(root.backend, root.uri, nodes, shared=True)
            return JobTarget()
        if partition.whole and len(nodes) == len(plan.allocation.nodes):
            return root
        # An instance is reached at its first node, and from another host only through ssh, which
        # many sites bar. So the jobs for other hosts go to the enclosing instance.
        if (
            root.backend is SchedulerKind.FLUX
            and min(partition.nodes, key=lambda n: int(n.name)).here
        ):
            return None
        return JobTarget(root.backend, root.uri, nodes)

    def _nest(self, root: "FluxScheduler", name: str, partition: Partition) -> Job:
        store, first, count = self._plan.settings.store, partition.nodes[0], len(partition.nodes)
        size = Resources(count, count)
        if not partition.whole:
            size = Resources(count, count, first.cores, first.gpus)
        folder, output = new_folder(store / "work" / "jobs", name), store / "logs" / "flux.log"
        atomic_write(wanted := folder.absolute() / _KEEP_ALIVE_FILE, b"", durable=False)
        spec = JobSpec((*_WHILE_FILE_EXISTS, str(wanted)), folder, output, resources=size)
        ranks = tuple(node.name for node in partition.nodes)
        return Job(root, spec, root.nest(spec, ranks, exclusive=partition.whole))

    def _uri(self, root: "FluxScheduler", name: str, give_up: Callable[[], bool]) -> str:
        job, deadline = self._nested[name], time.monotonic() + (self._plan.queue_limit or 0)
        while not (uri := root.nested_uri(job.id)):
            if job.status.code is not None or give_up() or time.monotonic() > deadline:
                raise SchedulerError(
                    f"the instance for the {name} partition {job.status}: {job.log_tail()}"
                )
            time.sleep(_POLL_SECONDS)
        return uri
