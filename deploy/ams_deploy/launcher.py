"""Carries out a plan: the simulation, with the services around it."""

import math
import re
import signal
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from ams.errors import AMSError, StoreError
from ams.settings import Mode
from ams_deploy.display import Display
from ams_deploy.jobs import Jobs
from ams_deploy.partitions import ML, SIMULATION, STAGE
from ams_deploy.plan import Plan
from ams_deploy.simulation import Simulation
from ams_deploy.site import Site
from ams_deploy.staff import Staff

if TYPE_CHECKING:
    from ams.store.archive import Archive
    from ams_deploy.run_broker import RunBroker

_POLL_SECONDS = 0.03
_FIRST_RECORD_SECONDS, _RECORD_SECONDS = 2.0, 10.0
_PARTITIONS = {Mode.OFF: [], Mode.LEARN: [STAGE, ML]}


def launch(plan: Plan, display: Display) -> int:
    """Return the simulation's exit code. Whatever happens, all that was started is ended."""
    run = _Run(plan, display)
    with ExitStack() as stack:
        code = run.conduct(stack)
    run.summarise()
    return code


class _Run:
    def __init__(self, plan: Plan, display: Display) -> None:
        self._plan, self._display = plan, display
        self._store, self._mode = plan.setting.store, plan.setting.mode
        self._id, self._began = uuid.uuid4().hex, time.monotonic()
        self._archive: Archive | None = None
        self._broker: RunBroker | None = None
        self._environment = {"AMS_STORE": str(self._store), "AMS_MODE": str(self._mode)}
        self._environment["AMS_RUN"] = self._id
        self._date = time.time()
        self._quarantined = self._quarantine()
        self._signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda received, _: self._signals.append(received))

    def conduct(self, stack: ExitStack) -> int:
        """Start, watch and drain. `stack` gets what ends each part."""
        plan, say = self._plan, self._display.say
        partitions = _PARTITIONS.get(self._mode, [STAGE])
        if partitions:
            self._prepare(stack)
        site = stack.enter_context(closing(Site(plan)))
        places = site.open(partitions + [SIMULATION] * bool(plan.jobs), self._until(math.inf))
        if self._signals:
            return 128 + self._signals[0]
        staff = Staff(plan, places, self._environment, say)
        stack.callback(staff.stop)
        stack.callback(self._display.close)
        work: Simulation | Jobs
        if plan.jobs:
            work = stack.enter_context(closing(Jobs(plan, places[SIMULATION].open(), say)))
            work.start(self._environment)
        else:
            work = Simulation(list(plan.command), self._environment)
        code = self._watch(work, staff)
        self._display.close()
        self._record(work, code)
        if not staff.drain(self._until(plan.clock.end)) and plan.jobs:
            code = code or 1
            self._record(work, code)
        if not self._signals:
            last = min(plan.clock.stop, time.monotonic() + plan.services.last_training_seconds)
            staff.train_last(self._until(last))
        return code

    def _prepare(self, stack: ExitStack) -> None:
        setting = self._plan.setting
        try:
            self._store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot create a store at {self._store}: {error.strerror}") from None
        if setting.broker:
            from ams_deploy.run_broker import RunBroker, store_namespace

            self._environment["AMS_NAMESPACE"] = setting.namespace or store_namespace(self._store)
            spans = self._plan.spans_hosts
            self._broker = RunBroker(setting.broker, self._store, self._display.say, spans=spans)
            stack.callback(self._broker.stop)
        self._environment["AMS_BROKER"] = self._broker.setting if self._broker else ""

    def _watch(self, work: Simulation | Jobs, staff: Staff) -> int:
        """Keep the services up until the simulation ends."""
        passed_on, next_record = 0, time.monotonic() + _FIRST_RECORD_SECONDS
        while (code := work.exit_code()) is None:
            if not self._signals and self._plan.clock.time_to_stop():
                self._display.say("the time limit is near, so the run stops; the next one goes on")
                self._signals.append(signal.SIGTERM)
            for number in self._signals[passed_on:]:
                work.interrupt(number)
                passed_on += 1
            staff.keep_up()
            if self._broker:
                self._broker.keep_up()
            if self._mode is not Mode.OFF and self._display.progress_due():
                self._show_progress()
            if time.monotonic() > next_record:
                self._record(work, None)
                next_record = time.monotonic() + _RECORD_SECONDS
            time.sleep(_POLL_SECONDS)
        if self._signals and not passed_on:  # the signal has ended the command, but its children?
            work.interrupt(self._signals[0])
            while work.exit_code() is None:
                time.sleep(_POLL_SECONDS)
        return code

    def _until(self, deadline: float) -> Callable[[], bool]:
        """Says to give up at the deadline, or at a further signal."""
        signals = len(self._signals)
        return lambda: len(self._signals) > signals or time.monotonic() > deadline

    def _record(self, work: Simulation | Jobs, code: int | None) -> None:
        """Tell `ams status` how the run stands."""
        if self._mode is Mode.OFF:
            return
        from ams.transport.messages import Stamp

        jobs = work.states if isinstance(work, Jobs) else {}
        facts = {"command": _outline(self._plan.command), "mode": self._mode, "jobs": jobs}
        with suppress(AMSError), self._open().catalog.writing() as catalog:
            stamp = Stamp(began=self._date, time=time.time())
            catalog.history.note_run(self._id, stamp, **facts, code=code)

    def summarise(self) -> None:
        if self._mode is Mode.OFF:
            self._display.say("the mode was off, so the physics answered every row")
            return
        from ams_deploy.summary import summarise

        learning, new = self._mode is Mode.LEARN, sorted(self._quarantine() - self._quarantined)
        try:
            self._display.say(summarise(self._open(), self._id, learning=learning, quarantined=new))
        except AMSError as error:
            self._display.say(f"no summary: {error}")

    def _show_progress(self) -> None:
        from ams_deploy.summary import progress_line

        try:
            line = progress_line(self._open(), self._id)
        except AMSError as error:
            line = str(error)
        self._display.progress(f"{time.monotonic() - self._began:.0f} s | {line}")

    def _open(self) -> "Archive":
        """Late, so that the command and the services need not wait for these imports."""
        from ams.store.archive import Archive

        self._archive = self._archive or Archive(self._store)
        return self._archive

    def _quarantine(self) -> set[Path]:
        return set(self._store.glob("quarantine/*.frame"))


def _outline(command: tuple[str, ...]) -> str:
    """Its first words. Reports are passed around, and later arguments may be secrets."""
    words = [
        Path(word).name for word in takewhile(re.compile(r"[\w./][\w./-]*").fullmatch, command[:2])
    ]
    return " ".join(words + ["..."] * (len(words) < len(command)))
