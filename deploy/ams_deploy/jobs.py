"""A workflow's simulation jobs, and how they are stopped."""

import math
import signal
import textwrap
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from ams_deploy.plan import DeploymentPlan
from ams_orchestrator.schedulers.interface import GRACE_SECONDS, JobState, Scheduler
from ams_orchestrator.schedulers.job import Job


class SimulationJobs:
    """The simulation jobs of a workflow. All are submitted at once, and fail independently."""

    def __init__(
        self, plan: DeploymentPlan, scheduler: Scheduler, say: Callable[[str], None]
    ) -> None:
        self._plan, self._scheduler, self._say = plan, scheduler, say
        self._jobs: dict[str, Job] = {}
        self.states: dict[str, str] = {}  # in words, as `exit_code` last found them
        self._last_active, self._cancel_at = time.monotonic(), math.inf

    def start(self, environment: Mapping[str, str]) -> None:
        for name, spec in self._plan.jobs.items():
            full = replace(spec, environment={**environment, **spec.environment})
            self._jobs[name] = Job(self._scheduler, full)

    def exit_code(self) -> int | None:
        """None until all jobs have ended; then the code of the first that failed, or 0."""
        now = time.monotonic()
        if now >= self._cancel_at:
            self.close()
        # read first, so no end goes unlogged
        statuses = [job.status for job in self._jobs.values()]
        for name, job in self._jobs.items():
            if event := job.status_change():
                self.states[name] = str(event)
                tail = job.log_tail(10) if event.code else ""
                ending = f"; its output ends:\n{textwrap.indent(tail, '  ')}" if tail else ""
                self._say(f"the job {name} {event}{ending}")
        if all(status.state is JobState.ENDED for status in statuses):
            return next((status.code for status in statuses if status.code), 0)
        if any(status.state is JobState.RUNNING for status in statuses):
            self._last_active = now
        elif now - self._last_active > (limit := self._plan.queue_limit or math.inf):
            self._say(f"no job has been able to start for {limit:g} s (queue_limit); giving up")
            self._last_active = math.inf
            self.interrupt(signal.SIGTERM)
        return None

    def forward(self, number: int) -> None:
        name = signal.Signals(number).name
        self._say(f"{name} is not passed on to a workflow's jobs; send it to them directly")

    def interrupt(self, number: int) -> None:
        """Send the jobs SIGTERM, whatever the signal was. A second call cancels them."""
        now = time.monotonic()
        grace = min(GRACE_SECONDS, (self._plan.deadline.end - now) / 2)
        self._cancel_at = now + grace if self._cancel_at == math.inf else now
        for job in reversed(self._jobs.values()):  # or a queued one would take a freed place
            job.stop()

    def close(self) -> None:
        for job in reversed(self._jobs.values()):
            job.close()
