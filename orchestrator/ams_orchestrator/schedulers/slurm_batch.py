"""The scheduler that submits Slurm batch jobs, from outside any allocation."""

import math
import re
import shlex
import time
from contextlib import suppress
from pathlib import Path

from ams_orchestrator.schedulers import slurm_site
from ams_orchestrator.schedulers.interface import (
    LOST,
    Allocation,
    JobSpec,
    JobState,
    JobStatus,
    SchedulerError,
    can_run,
)
from ams_orchestrator.schedulers.local import recorded_exit, wrapped_command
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

_ID_LINK = "slurm-id"
# A job that waits for one of these reasons would wait for ever.
_NEVER_STARTS = re.compile(
    r"Partition(Config|TimeLimit)|BadConstraints|Invalid(Account|QOS)|AccountNotAllowed"
    r"|QOSNotAllowed|JobHeldAdmin|launch failed|(QOS|Assoc)(Max\w*Per(Job|Node)|Min)"
)
_ACTIVE = {"RUNNING", "COMPLETING", "SUSPENDED", "SIGNALING", "STOPPED", "STAGE_OUT", "RESIZING"}
_WAITING = {"PENDING", "CONFIGURING"}


class SlurmBatch:
    """A `Scheduler` whose jobs each wait for an allocation of their own, on `nodes` if given.

    `sbatch` takes the account, partition and the like from its own `SBATCH_*` variables.
    """

    def __init__(self, nodes: tuple[str, ...] = ()) -> None:
        self._nodes, self._backoff = nodes, PollBackoff()
        self._status_cache: dict[str, JobStatus] = {}

    def allocation(self) -> Allocation:
        return slurm_site.queued_allocation()

    def submit(self, spec: JobSpec) -> str:
        directory, wanted, folder = spec.prepare(), spec.resources, spec.folder.absolute()
        cores = [f"--cpus-per-task={wanted.cores}"]
        nodes = slurm_site.partition_nodes()
        if can_run(nodes, wanted) and any(node.threads > 1 for node in nodes):
            cores.append("--threads-per-core=1")
        options = [
            *shape_options(wanted),
            *cores,
            f"--job-name={folder.name}",
            f"--chdir={directory}",
        ]
        if wanted.memory and slurm_site.counts_memory():
            options.append(f"--mem-per-cpu={math.ceil(wanted.memory / wanted.cores / 2**20)}M")
        if self._nodes:
            options.append(f"--nodelist={','.join(self._nodes)}")
        # The script redirects the output, since Slurm would expand a % in its own options.
        run = shlex.join(wrapped_command(spec, srun(spec, *cores)))
        paths = [shlex.quote(str(p.absolute())) for p in (spec.output, spec.errors or spec.output)]
        script = f"#!/bin/sh\nexec {run} >>{paths[0]} 2>>{paths[1]}\n"
        fixed = ("--parsable", "--no-requeue", "--export=ALL", "--output=/dev/null")
        reply = run_command(
            "sbatch", *fixed, *options, environment=job_environment(spec), script=script
        )
        (folder / _ID_LINK).symlink_to(reply.strip().partition(";")[0])
        return str(folder)

    def find(self, folder: Path) -> str | None:
        if not (folder / _ID_LINK).is_symlink():  # the submitter may have died just after sbatch
            ids = _squeue(folder, "%i").split()
            if not ids:
                return None
            (folder / _ID_LINK).symlink_to(ids[0])
        return str(folder.absolute())

    def status(self, job: str) -> JobStatus:
        status = self._status_cache.get(job, JobStatus(JobState.QUEUED))
        if status.state is not JobState.ENDED and (
            self._backoff.due(job) or recorded_exit(Path(job))
        ):
            with suppress(SchedulerError):  # a busy controller says nothing about the job
                status = self._status_cache[job] = fail_if_split_world(
                    Path(job), self._query_status(job)
                )
        return status

    def stop(self, job: str) -> None:
        with suppress(SchedulerError):  # it has just ended
            step = reported_step(Path(job))
            run_command("scancel", *(["--signal=TERM", step] if step else [_id(job)]))

    def cancel(self, job: str) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while time.monotonic() < deadline:
            with suppress(SchedulerError):  # a busy controller is asked again
                self._status_cache[job] = self._query_status(job)
                if self._status_cache[job].state is JobState.ENDED:
                    return
            for words in (["--signal=KILL", f"{_id(job)}.0"], [_id(job)]):
                with suppress(SchedulerError):
                    run_command("scancel", *words)
            time.sleep(POLL_SECONDS[0])

    def _query_status(self, job: str) -> JobStatus:
        state, _, why = _squeue(Path(job), "%T %r").partition(" ")
        ended = recorded_exit(Path(job))
        if state in _WAITING and (_NEVER_STARTS.match(why) or _is_too_large(Path(job), why)):
            run_command("scancel", _id(job))
            return JobStatus(JobState.ENDED, 1, f"Slurm can never start it: {why}")
        if state in _WAITING:
            return JobStatus(JobState.QUEUED, reason="" if why == "None" else why)
        if state in _ACTIVE and not ended:
            return JobStatus(JobState.RUNNING)
        if ended and state in ("", "COMPLETED", "FAILED", *_ACTIVE):
            return ended
        # Slurm can show the code 0 for a job that it has ended itself.
        reason = "time limit" if state == "TIMEOUT" else state.lower() or "Slurm has forgotten it"
        return JobStatus(JobState.ENDED, (ended and ended.code) or LOST, reason)


def _squeue(folder: Path, columns: str) -> str:
    """What squeue shows of a job, also in a hidden partition and just after its end."""
    name = f"--name={folder.name}"
    return run_command("squeue", "-h", "--all", "--states=all", name, f"-o{columns}").strip()


def _is_too_large(folder: Path, why: str) -> bool:
    """Whether a job has more nodes than its partition could ever give it.

    Slurm's reason PartitionNodeLimit is not enough: it also appears while some nodes are down.
    """
    if why != "PartitionNodeLimit":
        return False
    partitions, _, nodes = _squeue(folder, "%P %D").partition(" ")
    return not slurm_site.admits(partitions, int(nodes))


def _id(job: str) -> str:
    return str(Path(job, _ID_LINK).readlink())
