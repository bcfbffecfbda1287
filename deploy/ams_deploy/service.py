"""A service of a run, started again whenever it dies."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ams.errors import AMSError
from ams_deploy.failures import in_words
from ams_orchestrator.schedulers.interface import JobSpec, Resources, Scheduler, Status, new_folder
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.schedulers.local import LocalScheduler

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
    """`ams NAME ... --store STORE`, with its output in `logs/NAME.log` of the store."""
    # -P keeps the user's own modules, in the working directory, off the path.
    command = (sys.executable, "-P", "-m", module, *words, "--store", str(store))
    level = os.environ.get("AMS_LOG_LEVEL") or "info"
    logs = {"AMS_LOG_DIR": "", "AMS_LOG_PREFIX": "", "AMS_LOG_LEVEL": level}
    folder, output = store / "work" / "jobs" / words[0], store / "logs" / f"{words[0]}.log"
    return JobSpec(command, folder, output, None, resources, environment | logs, may_use_mpi=False)


class Service:
    """Each start is a new job, in a new folder beside that of `spec`, which gives the name."""

    def __init__(self, spec: JobSpec, scheduler: Scheduler, say: Callable[[str], None]) -> None:
        self._spec, self._scheduler, self._say = spec, scheduler, say
        self.job: Job | None = None
        self._started = self._next_start = 0.0
        self._deaths = 0

    def keep_up(self) -> None:
        """Start the service if it is not running, with a growing wait if it keeps dying."""
        now = time.monotonic()
        try:
            if self.job and (status := self.job.status).code is not None:
                self._died(f"{self._ending(status)}; starting it again", now)
                self.stop()
            if not self.job and now >= self._next_start:
                self._started = now
                self._submit(self._scheduler)
        except (AMSError, OSError) as error:
            self._died(self._trouble(error), now)

    def finish(self, flag: str, give_up: Callable[[], bool]) -> bool:
        """Wait for a job that has been told to complete its work, and say whether it did.

        If that does not end well, or none is running, a process here does the work, with `flag`.
        """
        try:
            if self.job and (code := self.job.wait(give_up)) in (0, None):
                return code == 0
            self.stop()
            job = self._submit(LocalScheduler(), flag)
            if code := job.wait(give_up):
                self._say(self._ending(job.status))
            return code == 0
        except (AMSError, OSError) as error:
            self._say(self._trouble(error))
            return False

    def stop(self, grace: float = _STOP_SECONDS) -> bool:
        """End the service, politely if it is quick about it, and say whether it ended well."""
        job, self.job = self.job, None
        if job:
            job.close(grace)
        return bool(job and job.status.code == 0)

    def _submit(self, scheduler: Scheduler, *flags: str) -> Job:
        spec = self._spec
        folder = new_folder(spec.folder.parent, spec.folder.name)
        self.job = Job(scheduler, replace(spec, command=(*spec.command, *flags), folder=folder))
        return self.job

    def _ending(self, status: Status) -> str:
        why = f": {self.job.last_words(1)}" if self.job and (status.code or 0) < 128 else ""
        return f"`ams {self._spec.folder.name}` {status}{why}"

    def _trouble(self, error: Exception) -> str:
        return f"`ams {self._spec.folder.name}`: {in_words(error)}"

    def _died(self, message: str, now: float) -> None:
        self._deaths = 1 if now - self._started > _HEALTHY_SECONDS else min(self._deaths + 1, 20)
        self._next_start = now + min(_MAX_WAIT_SECONDS, 0.1 * (2 ** (self._deaths - 1) - 1))
        if self._deaths <= 3:
            self._say(message)
