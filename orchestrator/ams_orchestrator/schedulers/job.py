"""A handle on a submitted job."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress

from ams_orchestrator.schedulers.interface import (
    LOST,
    JobSpec,
    JobState,
    JobStatus,
    Scheduler,
    SchedulerError,
    last_lines,
)

log = logging.getLogger("ams.scheduler")

_POLL_SECONDS = 0.02
_CANCELLED = JobStatus(JobState.ENDED, LOST, "cancelled")


class Job:
    """A submitted job. Creating it submits `spec`, unless the `id` of an existing job is given."""

    def __init__(self, scheduler: Scheduler, spec: JobSpec, id: str | None = None) -> None:
        self._scheduler, self.spec = scheduler, spec
        self.id = id or scheduler.submit(spec)
        self._last_reported: JobStatus | None = None
        self._end: JobStatus | None = None
        self._stopped = False

    @property
    def status(self) -> JobStatus:
        status = self._end or self._scheduler.status(self.id)
        if status.state is JobState.ENDED:
            self._end = status
        return status

    def status_change(self) -> JobStatus | None:
        """The status if it has changed since the last call, and otherwise None."""
        before, self._last_reported = self._last_reported, self.status
        return None if self._last_reported == before else self._last_reported

    def wait(self, give_up: Callable[[], bool]) -> int | None:
        """Wait for the exit code. Returns None as soon as `give_up()` is true."""
        while (code := self.status.code) is None and not give_up():
            time.sleep(_POLL_SECONDS)
        return code

    def log_tail(self, lines: int = 5) -> str:
        """The last lines of the job's error file, or else of its output."""
        errors = self.spec.errors and last_lines(self.spec.errors, lines)
        return errors or last_lines(self.spec.output, lines)

    def stop(self) -> None:
        """Send SIGTERM once. If the scheduler cannot be reached, a later call tries again."""
        with suppress(SchedulerError):
            if self.status.code is None and not self._stopped:
                self._scheduler.stop(self.id)
                self._stopped = True

    def close(self, grace: float = 0) -> None:
        """Give the job `grace` seconds after SIGTERM, then cancel it and delete its folder."""
        try:
            if grace:
                self.stop()
                deadline = time.monotonic() + grace
                self.wait(lambda: time.monotonic() > deadline)
            if self.status.code is None:
                self._scheduler.cancel(self.id)
            self._end = self.status if self.status.code is not None else _CANCELLED
        except SchedulerError as error:  # which must not keep other jobs from being closed
            log.warning("cannot cancel the job %s: %s", self.spec.folder.name, error)
            self._end = _CANCELLED
        shutil.rmtree(self.spec.folder, ignore_errors=True)
