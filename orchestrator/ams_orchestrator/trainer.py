"""The orchestrator's handle on a training job, which stays up between rounds."""

import shutil
import sys
import uuid
from pathlib import Path

from ams.errors import AMSError
from ams.store.training import REQUEST_FILE, RESULT_FILE, Request, Result
from ams_orchestrator.schedulers.interface import JobSpec, Scheduler, last_lines


class JobFailed(AMSError):
    """A training job ended without a result."""


class Trainer:
    """Takes one request at a time."""

    def __init__(self, store: Path, scheduler: Scheduler) -> None:
        self._store, self._scheduler = store, scheduler
        self._jobs = store / "work" / "jobs"
        self._output = store / "logs" / "train.log"
        self._job: str | None = None
        self._folder = self._jobs

    def warm_up(self) -> None:
        """Have a job running, so that a request need not wait for torch to load."""
        if self._job is None or self._scheduler.exit_code(self._job) is not None:
            self.close()
            self._folder = self._jobs / uuid.uuid4().hex
            # -P keeps the user's own modules, in the working directory, off the path.
            command = (sys.executable, "-P", "-m", "ams_train", str(self._store), str(self._folder))
            self._job = self._scheduler.submit(JobSpec(command, self._output))

    def ask(self, request: Request) -> None:
        self.warm_up()
        request.write(self._folder / REQUEST_FILE)

    def poll(self) -> Result | None:
        """The result of the request, once it is there."""
        assert self._job
        code = self._scheduler.exit_code(self._job)
        result = Result.take(self._folder / RESULT_FILE)
        if result is None and code is not None:
            raise JobFailed(f"training ended with code {code}: {last_lines(self._output, 1)}")
        return result

    def close(self) -> None:
        """End the job. All that it writes appears by rename, so there is nothing to wait for."""
        if self._job:
            self._scheduler.cancel(self._job)
            self._job = None
        shutil.rmtree(self._jobs, ignore_errors=True)
