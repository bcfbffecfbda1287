"""Reports a run's progress to the user, and to the catalog for `ams status`."""

import importlib
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from ams.settings import Mode
from ams_deploy.display import Display
from ams_deploy.failures import error_text
from ams_deploy.plan import DeploymentPlan

if TYPE_CHECKING:
    from ams.store.writer import StoreWriter

_POLL_SECONDS = 0.1
_FIRST_RECORD_SECONDS, _RECORD_SECONDS = 2.0, 10.0


class RunReporter:
    """Shows a run's progress line and summary, and records the run in the catalog.

    No method raises, whatever is wrong with the store or with the libraries that read it.
    """

    def __init__(self, plan: DeploymentPlan, run: str, display: Display) -> None:
        self._command, self._run, self._display = plan.command, run, display
        self._store, self._mode = plan.settings.store, plan.settings.mode
        self._began, self._date = time.monotonic(), time.time()
        self._quarantined = self._quarantine()
        self._simulation_seconds: float | None = None

    @contextmanager
    def reporting(self, jobs: Mapping[str, str]) -> Iterator[None]:
        """Report on a thread, so that a locked or slow catalog holds up no signal."""
        done = threading.Event()

        def report() -> None:
            next_record = time.monotonic() + _FIRST_RECORD_SECONDS
            if self._mode is not Mode.OFF:  # load what the end of the run needs
                with suppress(Exception):  # the summary shows it
                    importlib.import_module("ams_deploy.summary")
                    importlib.import_module("ams_deploy.short_runs")
                self.record(jobs, None)
            while self._mode is not Mode.OFF and not done.wait(_POLL_SECONDS):
                if self._display.progress_due():
                    self._show_progress()
                if time.monotonic() > next_record:
                    self.record(jobs, None)
                    next_record = time.monotonic() + _RECORD_SECONDS

        thread = threading.Thread(target=report, name="ams-report", daemon=True)
        thread.start()
        began = time.monotonic()
        try:
            yield
        finally:
            self._simulation_seconds = time.monotonic() - began
            done.set()
            thread.join()
            self._display.close()

    def record(self, jobs: Mapping[str, str], code: int | None) -> None:
        """Record the run's state. `jobs` has the state of each of a workflow's jobs."""
        if self._mode is Mode.OFF:
            return
        facts = {"command": _redacted(self._command), "mode": self._mode, "jobs": dict(jobs)}
        overhead = self._overhead()
        # Errors are ignored here, since the progress line and the summary show them.
        with suppress(Exception), self.store_writer.catalog.writing() as catalog:
            from ams.transport.messages import Stamp

            catalog.record_launch(self._run, self._date)
            stamp = Stamp(began=self._date, time=time.time())
            catalog.history.record_run(self._run, stamp, **facts, code=code, overhead=overhead)

    def summarise(self) -> None:
        if self._mode is Mode.OFF:
            self._display.say("the mode was off, so the physics answered every row")
            return
        learning, new = self._mode is Mode.LEARN, sorted(self._quarantine() - self._quarantined)
        try:
            from ams_deploy.summary import summarise

            summary = summarise(
                self.store_writer, self._run, self._overhead(), learning=learning, quarantined=new
            )
        except Exception as error:
            summary = f"no summary: {error_text(error)}"
        self._display.say(summary)

    def _overhead(self) -> float:
        """The launcher's time before and after the simulation; 0 until that has ended."""
        if self._simulation_seconds is None:
            return 0.0
        return time.monotonic() - self._began - self._simulation_seconds

    def _show_progress(self) -> None:
        try:
            from ams_deploy.summary import progress_line

            line = progress_line(self.store_writer, self._run)
        except Exception as error:
            line = error_text(error)
        self._display.progress(f"{time.monotonic() - self._began:.0f} s | {line}")

    @cached_property
    def store_writer(self) -> "StoreWriter":
        """The store, opened on first use so that its imports do not delay the simulation."""
        from ams.store.writer import StoreWriter

        return StoreWriter(self._store)

    def _quarantine(self) -> set[Path]:
        with suppress(OSError):
            return set(self._store.glob("quarantine/*.frame"))
        return set()


def _redacted(command: tuple[str, ...]) -> str:
    """A command's first words. Reports are shared, and later arguments may be secrets."""
    words = [
        Path(word).name for word in takewhile(re.compile(r"[\w./][\w./-]*").fullmatch, command[:2])
    ]
    return " ".join(words + ["..."] * (len(words) < len(command)))
