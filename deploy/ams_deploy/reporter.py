"""Tells how a run stands: to the user, and to the catalog for `ams status`."""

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
from ams_deploy.failures import in_words
from ams_deploy.plan import Plan

if TYPE_CHECKING:
    from ams.store.archive import Archive

_POLL_SECONDS = 0.1
_FIRST_RECORD_SECONDS, _RECORD_SECONDS = 2.0, 10.0


class Reporter:
    """No method raises, whatever is wrong with the store or the libraries that read it."""

    def __init__(self, plan: Plan, run: str, display: Display) -> None:
        self._command, self._run, self._display = plan.command, run, display
        self._store, self._mode = plan.setting.store, plan.setting.mode
        self._began, self._date = time.monotonic(), time.time()
        self._quarantined = self._quarantine()
        self._simulation_seconds: float | None = None

    @contextmanager
    def reporting(self, jobs: Mapping[str, str]) -> Iterator[None]:
        """Report on a thread, so that a locked or slow catalog holds up no signal."""
        done = threading.Event()

        def report() -> None:
            next_record = time.monotonic() + _FIRST_RECORD_SECONDS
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
        """`jobs` has the state of each of a workflow's jobs."""
        if self._mode is Mode.OFF:
            return
        facts = {"command": _outline(self._command), "mode": self._mode, "jobs": dict(jobs)}
        overhead = self._overhead()
        # The progress line and the summary show what is wrong.
        with suppress(Exception), self._archive.catalog.writing() as catalog:
            from ams.transport.messages import Stamp

            catalog.note_launch(self._run, self._date)
            stamp = Stamp(began=self._date, time=time.time())
            catalog.history.note_run(self._run, stamp, **facts, code=code, overhead=overhead)

    def summarise(self) -> None:
        if self._mode is Mode.OFF:
            self._display.say("the mode was off, so the physics answered every row")
            return
        learning, new = self._mode is Mode.LEARN, sorted(self._quarantine() - self._quarantined)
        try:
            from ams_deploy.summary import summarise

            summary = summarise(
                self._archive, self._run, self._overhead(), learning=learning, quarantined=new
            )
        except Exception as error:
            summary = f"no summary: {in_words(error)}"
        self._display.say(summary)

    def _overhead(self) -> float:
        """The time so far beside the simulation's own, once that has ended."""
        if self._simulation_seconds is None:
            return 0.0
        return time.monotonic() - self._began - self._simulation_seconds

    def _show_progress(self) -> None:
        try:
            from ams_deploy.summary import progress_line

            line = progress_line(self._archive, self._run)
        except Exception as error:
            line = in_words(error)
        self._display.progress(f"{time.monotonic() - self._began:.0f} s | {line}")

    @cached_property
    def _archive(self) -> "Archive":
        """Late, so that the command and the services need not wait for these imports."""
        from ams.store.archive import Archive

        return Archive(self._store)

    def _quarantine(self) -> set[Path]:
        with suppress(OSError):
            return set(self._store.glob("quarantine/*.frame"))
        return set()


def _outline(command: tuple[str, ...]) -> str:
    """Its first words. Reports are passed around, and later arguments may be secrets."""
    words = [
        Path(word).name for word in takewhile(re.compile(r"[\w./][\w./-]*").fullmatch, command[:2])
    ]
    return " ".join(words + ["..."] * (len(words) < len(command)))
