"""Where jobs go, and the scheduler that takes them there."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from ams.errors import InputError
from ams_orchestrator.schedulers.interface import Allocation, JobSpec, Scheduler, Status

if TYPE_CHECKING:
    from ams_orchestrator.schedulers.flux import FluxScheduler


class Backend(StrEnum):
    LOCAL = "local"
    FLUX = "flux"
    SLURM = "slurm"


def detect_backend(uri: str | None = None) -> Backend:
    """Flux if there is a `uri`, or else the innermost scheduler whose allocation this is."""
    if uri or os.environ.get("FLUX_URI"):
        return Backend.FLUX
    return Backend.SLURM if os.environ.get("SLURM_JOB_ID") else Backend.LOCAL


@dataclass(frozen=True)
class Place:
    """`nodes` are Slurm's names or Flux's ranks. A `shared` job does not wait for free cores."""

    backend: Backend = Backend.LOCAL
    uri: str | None = None
    nodes: tuple[str, ...] = ()
    shared: bool = False

    def open(self, *, outlive: bool = False) -> Scheduler:
        """Where it can be arranged, jobs end with this process unless they are to `outlive` it."""
        from ams_orchestrator.schedulers.local import LocalScheduler

        if self.uri and self.backend is not Backend.FLUX:
            raise InputError(f"a URI names a Flux instance, but the scheduler is {self.backend}")
        if self.backend is Backend.LOCAL:
            return LocalScheduler(outlive=outlive)
        if self.backend is Backend.FLUX:
            from ams_orchestrator.schedulers.flux import FluxScheduler

            flux = FluxScheduler(self.uri, self.nodes)
            return _Overflowing(flux, LocalScheduler(outlive=outlive)) if self.shared else flux
        from ams_orchestrator.schedulers.slurm_batch import SlurmBatch
        from ams_orchestrator.schedulers.slurm_steps import SlurmSteps

        if os.environ.get("SLURM_JOB_ID"):
            return SlurmSteps(self.nodes, shared=self.shared, outlive=outlive)
        return SlurmBatch(self.nodes)


class _Overflowing:
    """Flux gives no core to two jobs, so a job that finds none free runs on this host."""

    def __init__(self, flux: "FluxScheduler", local: Scheduler) -> None:
        self._flux, self._local = flux, local

    def allocation(self) -> Allocation:
        return self._flux.allocation()

    def submit(self, spec: JobSpec) -> str:
        room = self._flux.has_room(spec.resources.tasks * spec.resources.cores)
        return (self._flux if room else self._local).submit(spec)

    def find(self, folder: Path) -> str | None:
        return self._local.find(folder) or self._flux.find(folder)

    def status(self, job: str) -> Status:
        return self._owner(job).status(job)

    def stop(self, job: str) -> None:
        self._owner(job).stop(job)

    def cancel(self, job: str) -> None:
        self._owner(job).cancel(job)

    def _owner(self, job: str) -> Scheduler:
        return self._flux if job.isdecimal() else self._local
