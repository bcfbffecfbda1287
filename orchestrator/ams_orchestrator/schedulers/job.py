"""A submitted job, as its submitter follows it."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress

from ams_orchestrator.schedulers.interface import (
    LOST,
    JobSpec,
    Scheduler,
    SchedulerError,
    State,
    Status,
    last_lines,
)

log = logging.getLogger("ams.scheduler")

_POLL_SECONDS = 0.02
_CANCELLED = Status(State.ENDED, LOST, "cancelled")


class Job:
    """Submits `spec`, unless it is given the `id` that it was submitted under."""

    def __init__(self, scheduler: Scheduler, spec: JobSpec, id: str | None = None) -> None:
        self._scheduler, self.spec = scheduler, spec
        self.id = id or scheduler.submit(spec)
        self._told: Status | None = None
        self._end: Status | None = None
        self._stopped = False

    @property
    def status(self) -> Status:
        status = self._end or self._scheduler.status(self.id)
        if status.state is State.ENDED:
            self._end = status
        return status

    def event(self) -> Status | None:
        """The status, if it is not the one that this method gave last."""
        before, self._told = self._told, self.status
        return None if self._told == before else self._told

    def wait(self, give_up: Callable[[], bool]) -> int | None:
        """The exit code, unless `give_up` says so first."""
        while (code := self.status.code) is None and not give_up():
            time.sleep(_POLL_SECONDS)
        return code

    def last_words(self, lines: int = 5) -> str:
        """The end of what it wrote: of its errors, if they have a file of their own."""
        errors = self.spec.errors and last_lines(self.spec.errors, lines)
        return errors or last_lines(self.spec.output, lines)

    def stop(self) -> None:
        """If the scheduler cannot be reached, the job goes on, and this may be tried again."""
        with suppress(SchedulerError):
            if self.status.code is None and not self._stopped:
                self._scheduler.stop(self.id)
                self._stopped = True

    def close(self, grace: float = 0) -> None:
        """End the job, politely if it is quick about it, and delete its folder."""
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
