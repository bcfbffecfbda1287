"""The time at which a run must stop."""

import math
import time
from contextlib import suppress

from ams_orchestrator.schedulers.interface import Scheduler, SchedulerError

_MARGIN_SECONDS = 120.0
_QUERY_SECONDS = (5.0, 300.0)  # at first, and at most


class RunDeadline:
    """The earlier of the allocation's time limit and the workflow's, in `time.monotonic`.

    The scheduler is asked again periodically: a limit can be extended, and Flux inside Slurm learns
    its own limit only after it has started.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        seconds_left: float | None,
        time_limit: float | None = None,
        margin: float | None = None,
    ) -> None:
        self._scheduler, self._margin = scheduler, margin
        self._began = self._asked = time.monotonic()
        self._own_end, self._wait = self._began + (time_limit or math.inf), _QUERY_SECONDS[0]
        self._set(seconds_left)

    @property
    def stop(self) -> float:
        """When the simulation is told to end, so that all has ended by `end`."""
        return self.end - (self._margin or min(_MARGIN_SECONDS, (self.end - self._began) / 4))

    def time_to_stop(self) -> bool:
        if time.monotonic() - self._asked > self._wait:
            self._asked, self._wait = time.monotonic(), min(_QUERY_SECONDS[1], 2 * self._wait)
            with suppress(SchedulerError):
                self._set(self._scheduler.allocation().seconds_left)
        return time.monotonic() >= self.stop

    def _set(self, left: float | None) -> None:
        self.end = min(self._own_end, math.inf if left is None else time.monotonic() + left)
