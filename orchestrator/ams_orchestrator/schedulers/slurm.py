"""The code that Slurm's job steps and batch jobs share.

In both, `job_wrapper` runs `srun`. Slurm forgets a job soon after its end, and without a database
it keeps no exit code for a step. The wrapper's record stays in the job's folder.
"""

import math
import re
import time
from pathlib import Path

from ams.core.binding import SPLIT_WORLD_VARIABLE
from ams.files import has_appeared
from ams_orchestrator.schedulers.interface import JobSpec, JobState, JobStatus, Resources
from ams_orchestrator.schedulers.slurm_mpi import mpi_options

POLL_SECONDS = (0.2, 10.0)  # for a new job, and at most: the controller serves a whole site
CANCEL_SECONDS = 60
# Variables that describe the enclosing job. srun would take them as requests for each step.
_INHERITED = re.compile(
    r"SLURM_(NTASKS|NPROCS|CPUS_PER|TRES_PER|GPUS|MEM_PER|CPU_BIND|DISTRIBUTION|HINT"
    r"|THREADS_PER_CORE|TRES_BIND|GPU_BIND|PTY_)|PMI_|PMIX_(?!MCA_)"
)
_STEP_FILE, _SPLIT_FILE = "step", "split-world"
# Each task starts through this script, which writes the step's id to the file $0. It is needed
# because squeue shows an ordinary user no steps in a hidden partition. scancel knows a task of an
# array by the array's id.
_REPORT_START = (
    'if [ "$SLURM_PROCID" = 0 ]; then echo '
    '"${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}'
    '.$SLURM_STEP_ID" 2>/dev/null >"$0"; fi; exec -- "$@"'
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
    """The `srun` command line that goes before the job's own command."""
    coupling = ["--mpi=none", "--kill-on-bad-exit=0", "--wait=0"]
    if spec.may_use_mpi:
        coupling = [*mpi_options(spec), "--kill-on-bad-exit=1"]
    # With -p, bash reads no start-up file. Unlike other shells, it passes on every variable.
    wrapper = ["/bin/bash", "-p", "-c", _REPORT_START, str(spec.folder.absolute() / _STEP_FILE)]
    name = f"--job-name={spec.folder.name}"
    return ["srun", name, "--export=ALL", *coupling, *options, "--", *wrapper]


def job_environment(spec: JobSpec) -> dict[str, str]:
    full = spec.full_environment()
    kept = {k: v for k, v in full.items() if k in spec.environment or not _INHERITED.match(k)}
    if full.get("SLURM_MPI_TYPE") != "none":  # with which the user asks for separate tasks
        kept[SPLIT_WORLD_VARIABLE] = str(spec.folder.absolute() / _SPLIT_FILE)
    return kept


def reported_step(folder: Path) -> str | None:
    """The id of the job's step, once its first task has started."""
    text = (folder / _STEP_FILE).read_text() if has_appeared(folder / _STEP_FILE) else ""
    return text.strip() if text.endswith("\n") else None


def fail_if_split_world(folder: Path, status: JobStatus) -> JobStatus:
    """Turn a success into a failure if the job's tasks were separate MPI worlds."""
    if status.code == 0 and has_appeared(folder / _SPLIT_FILE):
        reason = "each task was an MPI world of its own; set SLURM_MPI_TYPE to its MPI's plugin"
        return JobStatus(JobState.ENDED, 1, reason)
    return status


class PollBackoff:
    """Limits how often Slurm is asked about a job. The interval grows with the job's age."""

    def __init__(self) -> None:
        self._times: dict[str, tuple[float, float]] = {}

    def due(self, job: str) -> bool:
        now = time.monotonic()
        first, last = self._times.get(job, (now, -math.inf))
        if now - last < min(POLL_SECONDS[1], POLL_SECONDS[0] + (now - first) / 10):
            return False
        self._times[job] = (first, now)
        return True
