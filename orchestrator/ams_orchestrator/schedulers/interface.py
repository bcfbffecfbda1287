"""The `Scheduler` interface, and the descriptions of jobs and nodes that it uses."""

import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from ams.errors import AMSError

LOST = 137  # the exit code reported for a job that vanished without leaving one
# Between SIGTERM and SIGKILL. A rank takes up to 30 s to deliver its rows.
GRACE_SECONDS = 35
NOT_FOUND = "not found"

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class SchedulerError(AMSError):
    """Raised when a scheduler cannot be reached or has refused a job."""


@dataclass(frozen=True)
class Resources:
    """What a job asks for. `cores`, `gpus` and `memory` (in bytes) are for each task."""

    nodes: int | None = None
    tasks: int = 1
    cores: int = 1
    gpus: int = 0
    seconds: float | None = None
    memory: int | None = None


@dataclass(frozen=True)
class JobSpec:
    """All that a scheduler needs to run a job.

    `command` is never given to a shell. `environment` adds to the submitter's. `folder` is the
    job's own, and its name is the job's name: the scheduler keeps files there, and the submitter
    deletes it afterwards. Output is appended, to one file unless `errors` is given.
    """

    command: tuple[str, ...]
    folder: Path
    output: Path
    errors: Path | None = None
    resources: Resources = field(default_factory=Resources)
    environment: Mapping[str, str] = field(default_factory=dict)
    directory: Path | None = None
    leaves_jobs: bool = False  # its child processes are jobs that must outlive it
    may_use_mpi: bool = True  # if not, its tasks are independent, and one may end before the others

    def full_environment(self) -> dict[str, str]:
        limits = dict.fromkeys(_THREAD_LIMITS, str(self.resources.cores))
        return {**os.environ, **limits, **self.environment}

    def prepare(self) -> Path:
        """Check that the command can run, create the folders, and return the working directory."""
        directory = (self.directory or Path()).absolute()
        problem = why_not_runnable(self.command[0], directory, self.full_environment())
        if problem:
            raise SchedulerError(f"cannot start {self.command[0]}: {problem}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for path in filter(None, (self.output, self.errors)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.open("ab").close()
        except OSError as error:
            raise SchedulerError(f"cannot start {self.command[0]}: {error}") from None
        return directory


class JobState(StrEnum):
    """The states of a job, the same for every scheduler."""

    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"


@dataclass(frozen=True)
class JobStatus:
    """A job's state, with the scheduler's `reason` for it.

    `code` is the exit code once the job has ended; signal N gives 128 + N.
    """

    state: JobState
    code: int | None = None
    reason: str = ""

    def __str__(self) -> str:
        words = f"is {self.state}" if self.code is None else f"ended with code {self.code}"
        return f"{words} ({self.reason})" if self.reason else words


@dataclass(frozen=True)
class Node:
    """A compute node. `name` is the scheduler's name for it, and `here` marks this host.

    `cores` counts physical cores, each of which has `threads` hardware threads that jobs may use.
    """

    name: str
    host: str
    cores: int
    gpus: int
    here: bool
    threads: int = 1

    def in_threads(self) -> "Node":
        """This node with each hardware thread counted as a core, for jobs that need them all."""
        return replace(self, cores=self.cores * self.threads, threads=1)

    def task_capacity(self, job: Resources) -> int:
        """How many of a job's tasks fit on this node."""
        return min(self.cores // job.cores, self.gpus // job.gpus if job.gpus else self.cores)


def can_run(nodes: Iterable[Node], job: Resources) -> bool:
    """Whether the job could run on the nodes, if they were idle."""
    room = [node.task_capacity(job) for node in nodes]
    if job.nodes:
        return sum(tasks * job.nodes >= job.tasks for tasks in room) >= job.nodes
    return sum(room) >= job.tasks


@dataclass(frozen=True)
class Allocation:
    """The nodes on which a scheduler can run jobs, and the time that is left.

    With `queued`, the nodes are a batch partition, and each job waits for an allocation of its own.
    `taken` names the nodes on which other jobs hold cores.
    """

    nodes: tuple[Node, ...]
    seconds_left: float | None = None
    queued: bool = False
    taken: frozenset[str] = frozenset()


class Scheduler(Protocol):
    """The interface of all schedulers. A job's id is a string.

    Any method may raise `SchedulerError`.
    """

    def allocation(self) -> Allocation:
        """The nodes and the time that are available to jobs."""

    def submit(self, spec: JobSpec) -> str:
        """Start or queue a job, and return its id."""

    def find(self, folder: Path) -> str | None:
        """The job that any process has submitted with this folder, ended or not."""

    def status(self, job: str) -> JobStatus:
        """A job's status, cheap enough to poll. A job that can never start counts as ended."""

    def stop(self, job: str) -> None:
        """Ask a job to end, with SIGTERM, or take it out of the queue."""

    def cancel(self, job: str) -> None:
        """End a job and all its processes, and wait for that."""


def new_folder(parent: Path, role: str) -> Path:
    """A path for `JobSpec.folder`, with a name that no other job has."""
    return parent / f"ams-{role}-{uuid.uuid4().hex[:12]}"


def why_not_runnable(program: str, directory: Path, environment: Mapping[str, str]) -> str | None:
    """The reason why a program cannot be started, or None if it can."""
    if not directory.is_dir():
        return f"the directory {directory} does not exist"
    path = str(directory.absolute() / program) if os.sep in program else program
    if shutil.which(path, path=environment.get("PATH")):
        return None
    return "it is not executable" if os.sep in program and Path(path).exists() else NOT_FOUND


def shell_code(returncode: int) -> int:
    """An exit status as a shell gives it."""
    return 128 - returncode if returncode < 0 else returncode


def last_lines(output: Path, count: int = 5) -> str:
    """The end of a job's output, to show why it failed."""
    try:
        with output.open("rb") as file:
            file.seek(max(0, output.stat().st_size - 4096))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except OSError:
        return ""
