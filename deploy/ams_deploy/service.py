"""A service of a run, started again whenever it dies."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ams.errors import AMSError
from ams_orchestrator.schedulers.interface import JobSpec, Scheduler, last_lines

_HEALTHY_SECONDS = 10
_MAX_WAIT_SECONDS = 30
_POLL_SECONDS = 0.02


class Service:
    """`ams NAME --store STORE`, with its output in `logs/NAME.log` of the store."""

    def __init__(
        self,
        name: str,
        store: Path,
        environment: dict[str, str],
        scheduler: Scheduler,
        say: Callable[[str], None],
    ) -> None:
        self._scheduler, self._say, self._name = scheduler, say, name
        # -P keeps the user's own modules, in the working directory, off the path.
        self._command = (sys.executable, "-P", "-m", "ams_deploy", name, "--store", str(store))
        level = os.environ.get("AMS_LOG_LEVEL") or "info"
        logs = {"AMS_LOG_DIR": "", "AMS_LOG_PREFIX": "", "AMS_LOG_LEVEL": level}
        self._environment, self._output = environment | logs, store / "logs" / f"{name}.log"
        self._job: str | None = None
        self._started = self._next_start = 0.0
        self._deaths = 0

    def keep_up(self) -> None:
        """Start the service if it is not running, with a growing wait if it keeps dying."""
        now = time.monotonic()
        if self._job and (code := self._scheduler.exit_code(self._job)) is not None:
            self._job = None
            self._died(f"{self._ending(code)}; starting it again", now)
        if not self._job and now >= self._next_start:
            self._started = now
            try:
                self._job = self._submit()
            except AMSError as error:
                self._died(str(error), now)

    def finish(self, flag: str, nudge: Callable[[str], None], give_up: Callable[[], bool]) -> None:
        """Have the service complete its work and exit.

        `nudge` tells the running job so. If that does not end well, or none is running, a job
        with `flag` does the work.
        """
        if self._job and self._scheduler.exit_code(self._job) is None:
            nudge(self._job)
            if self._wait(give_up) in (0, None):
                return
        try:
            self._job = self._submit(flag)
            if code := self._wait(give_up):
                self._say(self._ending(code))
        except AMSError as error:
            self._say(str(error))

    def stop(self) -> None:
        """End the service, politely if it is quick about it."""
        if self._job:
            self._scheduler.stop(self._job)
            deadline = time.monotonic() + 5
            self._wait(lambda: time.monotonic() > deadline)
            self._scheduler.cancel(self._job)
            self._job = None

    def _submit(self, *flags: str) -> str:
        spec = JobSpec((*self._command, *flags), self._output, environment=self._environment)
        return self._scheduler.submit(spec)

    def _wait(self, give_up: Callable[[], bool]) -> int | None:
        assert self._job
        while (code := self._scheduler.exit_code(self._job)) is None and not give_up():
            time.sleep(_POLL_SECONDS)
        return code

    def _ending(self, code: int) -> str:
        why = f" ({last_lines(self._output, 1)})" if code < 128 else ""
        return f"`ams {self._name}` ended with code {code}{why}"

    def _died(self, message: str, now: float) -> None:
        self._deaths = 1 if now - self._started > _HEALTHY_SECONDS else min(self._deaths + 1, 20)
        self._next_start = now + min(_MAX_WAIT_SECONDS, 0.1 * (2 ** (self._deaths - 1) - 1))
        if self._deaths <= 3:
            self._say(message)
