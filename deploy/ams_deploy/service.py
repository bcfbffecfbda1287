"""Runs one service as a job, and restarts it whenever it dies."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ams.errors import AMSError
from ams_deploy.failures import error_text
from ams_orchestrator.schedulers.interface import (
    JobSpec,
    JobStatus,
    Resources,
    Scheduler,
    new_folder,
)
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.schedulers.local import LocalScheduler

_STARTING_SECONDS = 1.2
_HEALTHY_SECONDS = 10
_MAX_WAIT_SECONDS = 30
_STOP_SECONDS = 5


def service_spec(
    module: str,
    words: tuple[str, ...],
    store: Path,
    environment: dict[str, str],
    resources: Resources,
) -> JobSpec:
    """The job `ams NAME ... --store STORE`, with its output in `logs/NAME.log` of the store."""
    # -P keeps the user's own modules, in the working directory, off the path.
    command = (sys.executable, "-P", "-m", module, *words, "--store", str(store))
    level = os.environ.get("AMS_LOG_LEVEL") or "info"
    logs = {"AMS_LOG_DIR": "", "AMS_LOG_PREFIX": "", "AMS_LOG_LEVEL": level}
    folder, output = store / "work" / "jobs" / words[0], store / "logs" / f"{words[0]}.log"
    return JobSpec(command, folder, output, None, resources, environment | logs, may_use_mpi=False)


class ManagedService:
    """A stager, orchestrator or relay that is kept running. Each start is a new job from `spec`."""

    def __init__(self, spec: JobSpec, scheduler: Scheduler, say: Callable[[str], None]) -> None:
        self._spec, self._scheduler, self._say = spec, scheduler, say
        self.job: Job | None = None
        self._started = self._next_start = 0.0
        self._failures = 0

    @property
    def is_starting(self) -> bool:
        """Whether it has not been started, or is most likely still loading its libraries."""
        young = not self.job or time.monotonic() - self._started < _STARTING_SECONDS
        return young and not self._failures

    @property
    def has_been_started(self) -> bool:
        return self._started > 0

    def ensure_running(self) -> None:
        """Start the service if it is not running, with a growing wait if it keeps dying."""
        now = time.monotonic()
        try:
            if self.job and (status := self.job.status).code is not None:
                self._record_failure(f"{self._exit_message(status)}; starting it again", now)
                self.stop()
            if not self.job and now >= self._next_start:
                self._started = now
                self._submit(self._scheduler)
        except (AMSError, OSError) as error:
            self._record_failure(self._error_message(error), now)

    def finish(self, flag: str, give_up: Callable[[], bool]) -> bool:
        """Wait for a job that was told to finish its work, and return whether it did.

        If it fails, or if none is running, the work is redone by a local process with `flag`.
        """
        try:
            if self.job and (code := self.job.wait(give_up)) in (0, None):
                return code == 0
            self.stop()
            job = self._submit(LocalScheduler(), flag)
            if code := job.wait(give_up):
                self._say(self._exit_message(job.status))
            return code == 0
        except (AMSError, OSError) as error:
            self._say(self._error_message(error))
            return False

    def stop(self, grace: float = _STOP_SECONDS) -> bool:
        """End the service, after `grace` seconds by force. Returns whether it exited with 0."""
        job, self.job = self.job, None
        if job:
            job.close(grace)
        return bool(job and job.status.code == 0)

    def _submit(self, scheduler: Scheduler, *flags: str) -> Job:
        spec, self._started = self._spec, time.monotonic()
        folder = new_folder(spec.folder.parent, spec.folder.name)
        self.job = Job(scheduler, replace(spec, command=(*spec.command, *flags), folder=folder))
        return self.job

    def _exit_message(self, status: JobStatus) -> str:
        why = f": {self.job.log_tail(1)}" if self.job and (status.code or 0) < 128 else ""
        return f"`ams {self._spec.folder.name}` {status}{why}"

    def _error_message(self, error: Exception) -> str:
        return f"`ams {self._spec.folder.name}`: {error_text(error)}"

    def _record_failure(self, message: str, now: float) -> None:
        self._failures = (
            1 if now - self._started > _HEALTHY_SECONDS else min(self._failures + 1, 20)
        )
        self._next_start = now + min(_MAX_WAIT_SECONDS, 0.1 * (2 ** (self._failures - 1) - 1))
        if self._failures <= 3:
            self._say(message)
