"""The scheduler that runs jobs as processes on this machine."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ams.files import atomic_write, has_appeared
from ams_orchestrator.schedulers import job_wrapper
from ams_orchestrator.schedulers.interface import (
    GRACE_SECONDS,
    LOST,
    Allocation,
    JobSpec,
    JobState,
    JobStatus,
    Node,
    SchedulerError,
    shell_code,
)


def spawn(
    command: Sequence[str],
    outputs: tuple[Path, Path],
    environment: Mapping[str, str],
    directory: Path,
    *,
    outlive: bool,
) -> "subprocess.Popen[bytes]":
    """Start a process in a new session, so that Ctrl-C does not reach it.

    On Linux it gets SIGTERM when the calling thread dies, even by SIGKILL, unless `outlive` is set.
    """
    try:
        with outputs[0].open("ab") as output, outputs[1].open("ab") as errors:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=environment,
                cwd=directory,
                start_new_session=True,
                preexec_fn=None if outlive else job_wrapper.ending_with_parent(signal.SIGTERM),
            )
    except OSError as error:
        raise SchedulerError(f"cannot start {command[0]}: {error}") from None


def wrapped_command(
    spec: JobSpec, launcher: Sequence[str], seconds: float | None = None
) -> list[str]:
    """The command that runs a job under `job_wrapper`, whose configuration this writes."""
    command, folder, tidy = [*launcher, *spec.command], spec.folder, not spec.leaves_jobs
    config = {"command": command, "seconds": seconds, "grace": GRACE_SECONDS, "tidy": tidy}
    atomic_write(folder / job_wrapper.CONFIG_FILE, json.dumps(config).encode(), durable=False)
    return [sys.executable, "-P", job_wrapper.__file__, str(folder.absolute())]


def recorded_exit(folder: Path) -> JobStatus | None:
    """The exit status that `job_wrapper` has left in a job's folder, from any host."""
    try:
        if not has_appeared(folder / job_wrapper.EXIT_LINK):
            return None
        code, _, reason = str((folder / job_wrapper.EXIT_LINK).readlink()).partition(" ")
    except FileNotFoundError:
        return None
    return JobStatus(JobState.ENDED, int(code), reason)


def mpi_launcher(environment: Mapping[str, str]) -> list[str]:
    """The command that starts a job of several tasks: `AMS_MPIEXEC`, or else `mpiexec`."""
    words = shlex.split(environment.get("AMS_MPIEXEC", "")) or ["mpiexec"]
    path = os.pathsep.join([environment.get("PATH", ""), str(Path(sys.executable).parent)])
    if not (program := shutil.which(words[0], path=path)):
        raise SchedulerError(
            f"several tasks on this machine need {words[0]}, which is not found; install MPI, or "
            "name its launcher in AMS_MPIEXEC"
        )
    return [program, *words[1:]]


class LocalScheduler:
    """A `Scheduler` that starts every job at once. A job's id is its folder."""

    def __init__(self, *, outlive: bool = False) -> None:
        self._outlive = outlive
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def allocation(self) -> Allocation:
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        devices = Path("/dev")
        gpus = len([*devices.glob("nvidia[0-9]*")] or [*devices.glob("dri/renderD*")])
        host = socket.gethostname()
        return Allocation((Node(host, host, cores, gpus, here=True),))

    def submit(self, spec: JobSpec) -> str:
        environment, tasks = spec.full_environment(), spec.resources.tasks
        launcher = [*mpi_launcher(environment), "-n", str(tasks)] if tasks > 1 else []
        return self.run(spec, launcher, environment, spec.resources.seconds)

    def run(
        self,
        spec: JobSpec,
        launcher: list[str],
        environment: Mapping[str, str],
        seconds: float | None = None,
    ) -> str:
        """Start a job through a `launcher`, such as mpiexec or srun, which starts its tasks."""
        directory, job = spec.prepare(), str(spec.folder.absolute())
        command = wrapped_command(spec, launcher, seconds)
        outputs = (spec.output, spec.errors or spec.output)
        self._children[job] = spawn(command, outputs, environment, directory, outlive=self._outlive)
        return job

    def find(self, folder: Path) -> str | None:
        job = str(folder.absolute())
        return (
            job if job in self._children or (folder / job_wrapper.PID_LINK).is_symlink() else None
        )

    def status(self, job: str) -> JobStatus:
        child = self._children.get(job)
        if child.poll() is None if child else self._wrapper_process(job):
            return JobStatus(JobState.RUNNING)
        self._children.pop(job, None)
        unrecorded = shell_code(child.returncode) if child else 0
        return recorded_exit(Path(job)) or JobStatus(JobState.ENDED, unrecorded or LOST)

    def stop(self, job: str) -> None:
        self.signal(job, signal.SIGTERM)

    def signal(self, job: str, number: int) -> None:
        """Send SIGTERM, SIGINT or SIGUSR1 to a job's command and its process group."""
        if process := self._wrapper_process(job):
            with suppress(psutil.Error):
                process.send_signal(number)

    def cancel(self, job: str) -> None:
        while process := self._wrapper_process(job):
            with suppress(psutil.Error):
                for member in process.children(recursive=True):
                    member.kill()
            time.sleep(0.005)
        self.status(job)

    def _wrapper_process(self, job: str) -> psutil.Process | None:
        """The job's wrapper while it runs. A pid that another program has reused is ignored."""
        with suppress(psutil.Error, FileNotFoundError):
            if child := self._children.get(job):
                return psutil.Process(child.pid) if child.poll() is None else None
            process = psutil.Process(int(str(Path(job, job_wrapper.PID_LINK).readlink())))
            if process.cmdline()[-1:] == [job]:
                return process
        return None
