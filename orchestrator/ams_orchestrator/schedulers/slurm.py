"""What Slurm's steps and batch jobs share.

In both, a shepherd runs `srun`. Slurm forgets a job soon after its end, and keeps no exit code for
a step without a database, but the shepherd's note stays in the job's folder.
"""

import math
import re
import time

from ams_orchestrator.schedulers import slurm_site
from ams_orchestrator.schedulers.interface import JobSpec, Resources

POLL_SECONDS = (0.2, 10.0)  # for a new job, and at most: the controller serves a whole site
CANCEL_SECONDS = 60
# What the enclosing job has asked for. srun would take these as the wishes of each step.
_INHERITED = re.compile(
    r"SLURM_(NTASKS|NPROCS|CPUS_PER|TRES_PER|GPUS|MEM_PER|CPU_BIND|DISTRIBUTION)"
)


def shape_options(wanted: Resources) -> list[str]:
    """The options that `srun` and `sbatch` share."""
    options = [f"--ntasks={wanted.tasks}"]
    if wanted.nodes:
        options.append(f"--nodes={wanted.nodes}")
    if wanted.gpus:
        options.append(f"--gpus-per-task={wanted.gpus}")
    if wanted.seconds:
        options.append(f"--time={math.ceil(wanted.seconds / 60)}")
    return options


def srun(spec: JobSpec, *options: str) -> list[str]:
    mpi = []
    # Without a plugin, each task would be an MPI world of its own, and nothing would say so.
    if not ("SLURM_MPI_TYPE" in spec.whole_environment() or slurm_site.has_default_mpi()):
        mpi = ["--mpi=pmi2"]
    name = f"--job-name={spec.folder.name}"
    return ["srun", name, "--export=ALL", "--kill-on-bad-exit=1", *mpi, *options, "--"]


def job_environment(spec: JobSpec) -> dict[str, str]:
    whole = spec.whole_environment()
    return {k: v for k, v in whole.items() if k in spec.environment or not _INHERITED.match(k)}


class Pace:
    """Lets questions about a job come more rarely as it grows older."""

    def __init__(self) -> None:
        self._times: dict[str, tuple[float, float]] = {}

    def due(self, job: str) -> bool:
        now = time.monotonic()
        first, last = self._times.get(job, (now, -math.inf))
        if now - last < min(POLL_SECONDS[1], POLL_SECONDS[0] + (now - first) / 10):
            return False
        self._times[job] = (first, now)
        return True
