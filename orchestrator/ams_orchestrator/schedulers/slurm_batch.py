"""Jobs as Slurm's batch jobs, outside any allocation."""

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
    SchedulerError,
    State,
    Status,
    holds,
)
from ams_orchestrator.schedulers.local import recorded_end, shepherded
from ams_orchestrator.schedulers.slurm import (
    CANCEL_SECONDS,
    POLL_SECONDS,
    Pace,
    job_environment,
    judged,
    reported_step,
    shape_options,
    srun,
)
from ams_orchestrator.schedulers.slurm_site import ask

_ID_LINK = "slurm-id"
# A job that waits for one of these reasons would wait for ever.
_HOPELESS = re.compile(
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
        self._nodes, self._pace = nodes, Pace()
        self._seen: dict[str, Status] = {}

    def allocation(self) -> Allocation:
        return slurm_site.site()

    def submit(self, spec: JobSpec) -> str:
        directory, wanted, folder = spec.prepare(), spec.resources, spec.folder.absolute()
        cores = [f"--cpus-per-task={wanted.cores}"]
        nodes = slurm_site.partition_nodes()
        if holds(nodes, wanted) and any(node.threads > 1 for node in nodes):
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
        run = shlex.join(shepherded(spec, srun(spec, *cores)))
        paths = [shlex.quote(str(p.absolute())) for p in (spec.output, spec.errors or spec.output)]
        script = f"#!/bin/sh\nexec {run} >>{paths[0]} 2>>{paths[1]}\n"
        fixed = ("--parsable", "--no-requeue", "--export=ALL", "--output=/dev/null")
        reply = ask("sbatch", *fixed, *options, environment=job_environment(spec), script=script)
        (folder / _ID_LINK).symlink_to(reply.strip().partition(";")[0])
        return str(folder)

    def find(self, folder: Path) -> str | None:
        if not (folder / _ID_LINK).is_symlink():  # the submitter may have died just after sbatch
            ids = _listed(folder, "%i").split()
            if not ids:
                return None
            (folder / _ID_LINK).symlink_to(ids[0])
        return str(folder.absolute())

    def status(self, job: str) -> Status:
        status = self._seen.get(job, Status(State.QUEUED))
        if status.state is not State.ENDED and (self._pace.due(job) or recorded_end(Path(job))):
            with suppress(SchedulerError):  # a busy controller says nothing about the job
                status = self._seen[job] = judged(Path(job), self._ask(job))
        return status

    def stop(self, job: str) -> None:
        with suppress(SchedulerError):  # it has just ended
            step = reported_step(Path(job))
            ask("scancel", *(["--signal=TERM", step] if step else [_id(job)]))

    def cancel(self, job: str) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while time.monotonic() < deadline:
            with suppress(SchedulerError):  # a busy controller is asked again
                self._seen[job] = self._ask(job)
                if self._seen[job].state is State.ENDED:
                    return
            for words in (["--signal=KILL", f"{_id(job)}.0"], [_id(job)]):
                with suppress(SchedulerError):
                    ask("scancel", *words)
            time.sleep(POLL_SECONDS[0])

    def _ask(self, job: str) -> Status:
        state, _, why = _listed(Path(job), "%T %r").partition(" ")
        ended = recorded_end(Path(job))
        if state in _WAITING and (_HOPELESS.match(why) or _is_too_large(Path(job), why)):
            ask("scancel", _id(job))
            return Status(State.ENDED, 1, f"Slurm can never start it: {why}")
        if state in _WAITING:
            return Status(State.QUEUED, reason="" if why == "None" else why)
        if state in _ACTIVE and not ended:
            return Status(State.RUNNING)
        if ended and state in ("", "COMPLETED", "FAILED", *_ACTIVE):
            return ended
        # Slurm can show the code 0 for a job that it has ended itself.
        reason = "time limit" if state == "TIMEOUT" else state.lower() or "Slurm has forgotten it"
        return Status(State.ENDED, (ended and ended.code) or LOST, reason)


def _listed(folder: Path, columns: str) -> str:
    """What squeue shows of a job, also in a hidden partition and just after its end."""
    name = f"--name={folder.name}"
    return ask("squeue", "-h", "--all", "--states=all", name, f"-o{columns}").strip()


def _is_too_large(folder: Path, why: str) -> bool:
    """Slurm gives the reason PartitionNodeLimit also while some of the nodes are down."""
    if why != "PartitionNodeLimit":
        return False
    partitions, _, nodes = _listed(folder, "%P %D").partition(" ")
    return not slurm_site.admits(partitions, int(nodes))


def _id(job: str) -> str:
    return str(Path(job, _ID_LINK).readlink())
