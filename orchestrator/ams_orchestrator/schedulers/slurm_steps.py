"""The scheduler that runs jobs as steps inside a Slurm allocation."""

import os
import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from ams_orchestrator.schedulers import slurm_site
from ams_orchestrator.schedulers.interface import (
    Allocation,
    JobSpec,
    JobState,
    JobStatus,
    SchedulerError,
    can_run,
)
from ams_orchestrator.schedulers.local import LocalScheduler
from ams_orchestrator.schedulers.slurm import (
    CANCEL_SECONDS,
    POLL_SECONDS,
    PollBackoff,
    fail_if_split_world,
    job_environment,
    reported_step,
    shape_options,
    srun,
)
from ams_orchestrator.schedulers.slurm_site import run_command

_SPECIAL_STEPS = 0xFFFFFFF0  # from this id on, such as salloc's shell, a step holds no resources


class SlurmSteps:
    """A `Scheduler` for the enclosing allocation, or for some of its `nodes`.

    With `shared`, steps run beside any others, on the same cores.
    """

    def __init__(
        self, nodes: tuple[str, ...] = (), *, shared: bool = False, outlive: bool = False
    ) -> None:
        self._id, self._names, self._shared = os.environ["SLURM_JOB_ID"], nodes, shared
        self._launchers = LocalScheduler(outlive=outlive)
        # In a shell from `srun --pty`, that step holds the cores, and no other would ever start.
        step = os.environ.get("SLURM_STEP_ID", "")
        self._inside_step = step.isdecimal() and int(step) < _SPECIAL_STEPS
        self._started: set[str] = set()
        self._backoff = PollBackoff()

    def allocation(self) -> Allocation:
        nodes = [
            n for n in slurm_site.allocated_nodes() if not self._names or n.name in self._names
        ]
        return Allocation(tuple(nodes), slurm_site.seconds_left())

    def submit(self, spec: JobSpec) -> str:
        wanted, nodes = spec.resources, slurm_site.allocated_nodes()
        # With --mem=0 a step may use the job's memory, and keeps none of it from other steps.
        options = [*shape_options(wanted), "--mem=0"]
        ours = [node for node in nodes if not self._names or node.name in self._names]
        if not can_run(ours, wanted):
            ours = [node.in_threads() for node in ours]
        elif not self._shared and any(node.threads > 1 for node in ours):
            options.append("--threads-per-core=1")
        if not wanted.nodes:
            held = accumulate(sorted((node.task_capacity(wanted) for node in ours), reverse=True))
            fewest = 1 + sum(tasks < wanted.tasks for tasks in held)
            options.append(f"--nodes={fewest}")
        if not wanted.gpus:
            options.append("--gres=none")
        if self._shared or self._inside_step:
            options += ["--overlap", "--cpu-bind=none"]
        if not self._shared:
            options += ["--exact", f"--cpus-per-task={wanted.cores}"]
        if others := [n.name for n in nodes if self._names and n.name not in self._names]:
            options.append(f"--exclude={','.join(others)}")
        return self._launchers.run(spec, srun(spec, *options), job_environment(spec))

    def find(self, folder: Path) -> str | None:
        return self._launchers.find(folder)

    def status(self, job: str) -> JobStatus:
        status = self._launchers.status(job)
        if status.state is JobState.RUNNING and job not in self._started:
            with suppress(SchedulerError):
                if reported_step(Path(job)) or (self._backoff.due(job) and self._listed_step(job)):
                    self._started.add(job)
            return status if job in self._started else JobStatus(JobState.QUEUED)
        return fail_if_split_world(Path(job), status)

    def stop(self, job: str) -> None:
        # SIGTERM to srun itself would kill the tasks outright.
        if not self._signal(job, "TERM"):
            self._launchers.stop(job)

    def cancel(self, job: str) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while self._signal(job, "KILL") and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS[0])
        self._launchers.cancel(job)

    def _signal(self, job: str, name: str) -> bool:
        """Signal a job's step. Returns whether there was a step to signal."""
        if self._launchers.status(job).state is JobState.ENDED:
            return False
        if not (step := reported_step(Path(job)) or self._listed_step(job)):
            return False
        with suppress(SchedulerError):  # it has just ended
            run_command("scancel", f"--signal={name}", step)
        return True

    def _listed_step(self, job: str) -> str | None:
        """The step's id from squeue, for a node that cannot write to the job's folder."""
        listed = run_command(
            "squeue", "-h", "--all", "--steps", "-j", self._id, "-o%i %j"
        ).splitlines()
        steps = {name: id for id, _, name in (line.partition(" ") for line in listed)}
        step = steps.get(Path(job).name, "")
        return step if step.rpartition(".")[2].isdecimal() else None
