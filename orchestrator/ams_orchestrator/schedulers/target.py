"""Describes where jobs are to run, and opens the scheduler for it."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from ams.errors import InputError
from ams_orchestrator.schedulers.interface import Allocation, JobSpec, JobStatus, Scheduler

if TYPE_CHECKING:
    from ams_orchestrator.schedulers.flux import FluxScheduler


class SchedulerKind(StrEnum):
    """The values of `--scheduler`."""

    LOCAL = "local"
    FLUX = "flux"
    SLURM = "slurm"


def detect_scheduler(uri: str | None = None) -> SchedulerKind:
    """Flux if there is a `uri`, or else the innermost scheduler whose allocation this is."""
    if uri or os.environ.get("FLUX_URI"):
        return SchedulerKind.FLUX
    return SchedulerKind.SLURM if os.environ.get("SLURM_JOB_ID") else SchedulerKind.LOCAL


@dataclass(frozen=True)
class JobTarget:
    """A scheduler, and the part of its nodes that jobs are to run on.

    `nodes` are Slurm's names or Flux's ranks. A `shared` job does not wait for free cores.
    """

    backend: SchedulerKind = SchedulerKind.LOCAL
    uri: str | None = None
    nodes: tuple[str, ...] = ()
    shared: bool = False

    def open(self, *, outlive: bool = False) -> Scheduler:
        """The scheduler. Where it can, it ends its jobs with this process, unless `outlive`."""
        from ams_orchestrator.schedulers.local import LocalScheduler

        if self.uri and self.backend is not SchedulerKind.FLUX:
            raise InputError(f"a URI names a Flux instance, but the scheduler is {self.backend}")
        if self.backend is SchedulerKind.LOCAL:
            return LocalScheduler(outlive=outlive)
        if self.backend is SchedulerKind.FLUX:
            from ams_orchestrator.schedulers.flux import FluxScheduler

            flux = FluxScheduler(self.uri, self.nodes)
            return _FluxOrLocal(flux, LocalScheduler(outlive=outlive)) if self.shared else flux
        from ams_orchestrator.schedulers.slurm_batch import SlurmBatch
        from ams_orchestrator.schedulers.slurm_steps import SlurmSteps

        if os.environ.get("SLURM_JOB_ID"):
            return SlurmSteps(self.nodes, shared=self.shared, outlive=outlive)
        return SlurmBatch(self.nodes)


class _FluxOrLocal:
    """A `Scheduler` that uses Flux if cores are free, and this host otherwise.

    Flux never oversubscribes a core, so this is how a job shares cores under it.
    """

    def __init__(self, flux: "FluxScheduler", local: Scheduler) -> None:
        self._flux, self._local = flux, local

    def allocation(self) -> Allocation:
        return self._flux.allocation()

    def submit(self, spec: JobSpec) -> str:
        room = self._flux.has_capacity(spec.resources.tasks * spec.resources.cores)
        return (self._flux if room else self._local).submit(spec)

    def find(self, folder: Path) -> str | None:
        return self._local.find(folder) or self._flux.find(folder)

    def status(self, job: str) -> JobStatus:
        return self._owner(job).status(job)

    def stop(self, job: str) -> None:
        self._owner(job).stop(job)

    def cancel(self, job: str) -> None:
        self._owner(job).cancel(job)

    def _owner(self, job: str) -> Scheduler:
        return self._flux if job.isdecimal() else self._local
