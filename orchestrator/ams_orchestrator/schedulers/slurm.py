"""Jobs in Slurm, through its commands: steps inside an allocation, and batch jobs outside one.

In both, a shepherd runs `srun`. Slurm forgets a job soon after its end, and keeps no exit code for
a step without a database, but the shepherd's note stays in the job's folder.
"""

import math
import os
import re
import shlex
import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from ams_orchestrator.schedulers import slurm_site
from ams_orchestrator.schedulers.interface import (
    LOST,
    Allocation,
    JobSpec,
    Resources,
    SchedulerError,
    State,
    Status,
)
from ams_orchestrator.schedulers.local import LocalScheduler, recorded_end, shepherded
from ams_orchestrator.schedulers.slurm_site import ask

_POLL_SECONDS = (0.2, 10.0)  # for a new job, and at most: the controller serves a whole site
_CANCEL_SECONDS = 60
_ID_LINK = "slurm-id"
# What the enclosing job has asked for. srun would take these as the wishes of each step.
_INHERITED = re.compile(
    r"SLURM_(NTASKS|NPROCS|CPUS_PER|TRES_PER|GPUS|MEM_PER|CPU_BIND|DISTRIBUTION)"
)
# A job that waits for one of these reasons would wait for ever.
_HOPELESS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid(Account|QOS)|AccountNotAllowed"
    r"|QOSNotAllowed|JobHeldAdmin|launch failed|(QOS|Assoc)(Max\w*Per(Job|Node)|Min)"
)
_ACTIVE = {"RUNNING", "COMPLETING", "SUSPENDED", "SIGNALING", "STOPPED", "STAGE_OUT", "RESIZING"}
_WAITING = {"PENDING", "CONFIGURING"}


def _shape(wanted: Resources) -> list[str]:
    """The options that `srun` and `sbatch` share."""
    options = [f"--ntasks={wanted.tasks}"]
    if wanted.nodes:
        options.append(f"--nodes={wanted.nodes}")
    if wanted.gpus:
        options.append(f"--gpus-per-task={wanted.gpus}")
    if wanted.seconds:
        options.append(f"--time={math.ceil(wanted.seconds / 60)}")
    return options


def _srun(spec: JobSpec, *options: str) -> list[str]:
    mpi = []
    # Without a plugin, each task would be an MPI world of its own, and nothing would say so.
    if not ("SLURM_MPI_TYPE" in spec.whole_environment() or slurm_site.has_default_mpi()):
        mpi = ["--mpi=pmi2"]
    name = f"--job-name={spec.folder.name}"
    return ["srun", name, "--export=ALL", "--kill-on-bad-exit=1", *mpi, *options, "--"]


def _environment(spec: JobSpec) -> dict[str, str]:
    whole = spec.whole_environment()
    return {k: v for k, v in whole.items() if k in spec.environment or not _INHERITED.match(k)}


class _Pace:
    """Lets questions about a job come more rarely as it grows older."""

    def __init__(self) -> None:
        self._times: dict[str, tuple[float, float]] = {}

    def due(self, job: str) -> bool:
        now = time.monotonic()
        first, last = self._times.get(job, (now, -math.inf))
        if now - last < min(_POLL_SECONDS[1], _POLL_SECONDS[0] + (now - first) / 10):
            return False
        self._times[job] = (first, now)
        return True


class SlurmSteps:
    """A `Scheduler` for the enclosing allocation, or for some of its `nodes`.

    With `shared`, steps run beside any others, on the same cores.
    """

    def __init__(
        self, nodes: tuple[str, ...] = (), *, shared: bool = False, outlive: bool = False
    ) -> None:
        self._id, self._names, self._shared = os.environ["SLURM_JOB_ID"], nodes, shared
        self._launchers = LocalScheduler(outlive=outlive)
        self._started: set[str] = set()
        self._pace = _Pace()

    def allocation(self) -> Allocation:
        nodes = [n for n in slurm_site.own_nodes() if not self._names or n.name in self._names]
        return Allocation(tuple(nodes), slurm_site.seconds_left())

    def submit(self, spec: JobSpec) -> str:
        wanted, nodes = spec.resources, slurm_site.own_nodes()
        # With --mem=0 a step may use the job's memory, and keeps none of it from other steps.
        options = [*_shape(wanted), "--mem=0"]
        if not wanted.nodes:
            ours = [node for node in nodes if not self._names or node.name in self._names]
            held = accumulate(sorted((node.room(wanted) for node in ours), reverse=True))
            fewest = 1 + sum(tasks < wanted.tasks for tasks in held)
            options.append(f"--nodes={fewest}")
        if not wanted.gpus:
            options.append("--gres=none")
        if self._shared:
            options += ["--overlap", "--cpu-bind=none"]
        else:
            options += ["--exact", f"--cpus-per-task={wanted.cores}"]
        if others := [n.name for n in nodes if self._names and n.name not in self._names]:
            options.append(f"--exclude={','.join(others)}")
        return self._launchers.run(spec, _srun(spec, *options), _environment(spec))

    def find(self, folder: Path) -> str | None:
        return self._launchers.find(folder)

    def status(self, job: str) -> Status:
        status = self._launchers.status(job)
        if status.state is State.RUNNING and job not in self._started:
            with suppress(SchedulerError):
                if self._pace.due(job) and self._step(job):
                    self._started.add(job)
            return status if job in self._started else Status(State.QUEUED)
        return status

    def stop(self, job: str) -> None:
        # SIGTERM to srun itself would kill the tasks outright.
        if not self._signal(job, "TERM"):
            self._launchers.stop(job)

    def cancel(self, job: str) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        while self._signal(job, "KILL") and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS[0])
        self._launchers.cancel(job)

    def _signal(self, job: str, name: str) -> bool:
        """Say whether there was a step to signal."""
        if self._launchers.status(job).state is State.ENDED or not (step := self._step(job)):
            return False
        with suppress(SchedulerError):  # it has just ended
            ask("scancel", f"--signal={name}", step)
        return True

    def _step(self, job: str) -> str | None:
        listed = ask("squeue", "-h", "--steps", "-j", self._id, "-o%i %j").splitlines()
        steps = {name: id for id, _, name in (line.partition(" ") for line in listed)}
        step = steps.get(Path(job).name, "")
        return step if step.rpartition(".")[2].isdecimal() else None


class SlurmBatch:
    """A `Scheduler` whose jobs each wait for an allocation of their own, on `nodes` if given.

    `sbatch` takes the account, partition and the like from its own `SBATCH_*` variables.
    """

    def __init__(self, nodes: tuple[str, ...] = ()) -> None:
        self._nodes, self._pace = nodes, _Pace()
        self._seen: dict[str, Status] = {}

    def allocation(self) -> Allocation:
        return slurm_site.site()

    def submit(self, spec: JobSpec) -> str:
        directory, wanted, folder = spec.prepare(), spec.resources, spec.folder.absolute()
        cores = f"--cpus-per-task={wanted.cores}"
        options = [*_shape(wanted), cores, f"--job-name={folder.name}", f"--chdir={directory}"]
        if wanted.memory and slurm_site.counts_memory():
            options.append(f"--mem-per-cpu={math.ceil(wanted.memory / wanted.cores / 2**20)}M")
        if self._nodes:
            options.append(f"--nodelist={','.join(self._nodes)}")
        # The script redirects the output, since Slurm would expand a % in its own options.
        run = shlex.join(shepherded(spec, _srun(spec, cores)))
        paths = [shlex.quote(str(p.absolute())) for p in (spec.output, spec.errors or spec.output)]
        script = f"#!/bin/sh\nexec {run} >>{paths[0]} 2>>{paths[1]}\n"
        fixed = ("--parsable", "--no-requeue", "--export=ALL", "--output=/dev/null")
        reply = ask("sbatch", *fixed, *options, environment=_environment(spec), script=script)
        (folder / _ID_LINK).symlink_to(reply.strip().partition(";")[0])
        return str(folder)

    def find(self, folder: Path) -> str | None:
        if not (folder / _ID_LINK).is_symlink():  # the submitter may have died just after sbatch
            ids = ask("squeue", "-h", "--states=all", f"--name={folder.name}", "-o%i").split()
            if not ids:
                return None
            (folder / _ID_LINK).symlink_to(ids[0])
        return str(folder.absolute())

    def status(self, job: str) -> Status:
        status = self._seen.get(job, Status(State.QUEUED))
        if status.state is not State.ENDED and (self._pace.due(job) or recorded_end(Path(job))):
            with suppress(SchedulerError):  # a busy controller says nothing about the job
                status = self._seen[job] = self._ask(job)
        return status

    def stop(self, job: str) -> None:
        with suppress(SchedulerError):  # it has just ended
            id = _id(job)
            steps = ask("squeue", "-h", "--steps", "-j", id, "-o%i").split()
            ask("scancel", *(["--signal=TERM", f"{id}.0"] if f"{id}.0" in steps else [id]))

    def cancel(self, job: str) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        while time.monotonic() < deadline:
            with suppress(SchedulerError):  # a busy controller is asked again
                self._seen[job] = self._ask(job)
                if self._seen[job].state is State.ENDED:
                    return
            for words in (["--signal=KILL", f"{_id(job)}.0"], [_id(job)]):
                with suppress(SchedulerError):
                    ask("scancel", *words)
            time.sleep(_POLL_SECONDS[0])

    def _ask(self, job: str) -> Status:
        name = f"--name={Path(job).name}"
        state, _, why = ask("squeue", "-h", "--states=all", name, "-o%T %r").strip().partition(" ")
        ended = recorded_end(Path(job))
        if state in _WAITING and _HOPELESS.match(why):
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


def _id(job: str) -> str:
    return str(Path(job, _ID_LINK).readlink())
