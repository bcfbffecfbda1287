"""Runs a command with the services around it."""

import os
import shutil
import signal
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ams.errors import AMSError, StoreError
from ams.settings import Mode
from ams_deploy.display import Display, open_display
from ams_deploy.service import Service
from ams_deploy.simulation import Simulation
from ams_orchestrator.schedulers.local import LocalScheduler

if TYPE_CHECKING:
    from ams.store.archive import Archive
    from ams_deploy.run_broker import RunBroker

_POLL_SECONDS = 0.03
_FIRST_TRAINING_SECONDS = 60


@dataclass(frozen=True)
class Plan:
    store: Path
    mode: Mode
    broker: str | None = field(repr=False)
    namespace: str | None


def launch(command: list[str], plan: Plan) -> int:
    """Return the command's exit code, or 127 or 126 as a shell does if it cannot start."""
    display = open_display()
    if not shutil.which(command[0]):
        exists = os.sep in command[0] and Path(command[0]).exists()
        display.say(f"cannot run {command[0]}: {'it is not executable' if exists else 'not found'}")
        return 126 if exists else 127
    run = _Run(plan, display)
    try:
        code = run.watch(command)
        run.drain()
    finally:
        run.stop()
    run.summarise()
    return code


class _Run:
    def __init__(self, plan: Plan, display: Display) -> None:
        self._store, self._mode, self._display = plan.store, plan.mode, display
        self._id, self._began = uuid.uuid4().hex, time.monotonic()
        self._archive: Archive | None = None
        self._broker: RunBroker | None = None
        self._environment = {"AMS_STORE": str(plan.store), "AMS_MODE": str(plan.mode)}
        self._scheduler = LocalScheduler()
        names = {Mode.OFF: [], Mode.LEARN: ["orchestrate", "stage"]}.get(plan.mode, ["stage"])
        if names:
            self._prepare(plan)
        self._services = {
            name: Service(name, plan.store, self._environment, self._scheduler, display.say)
            for name in names
        }
        self._quarantined = self._quarantine()
        self._signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda received, _: self._signals.append(received))

    def _prepare(self, plan: Plan) -> None:
        try:
            plan.store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot create a store at {plan.store}: {error.strerror}") from None
        if plan.broker:
            from ams_deploy.run_broker import RunBroker, store_namespace

            self._environment["AMS_NAMESPACE"] = plan.namespace or store_namespace(plan.store)
            self._broker = RunBroker(plan.broker, plan.store, self._display.say)
            self._environment["AMS_BROKER"] = self._broker.setting

    def watch(self, command: list[str]) -> int:
        """Keep the services up until the command ends."""
        simulation = Simulation(command, self._environment | {"AMS_RUN": self._id})
        passed_on = 0
        while (code := simulation.exit_code()) is None:
            for number in self._signals[passed_on:]:
                simulation.interrupt(number)
                passed_on += 1
            for service in self._services.values():
                service.keep_up()
            if self._broker:
                self._broker.keep_up()
            if self._services and self._display.progress_due():
                self._show_progress()
            time.sleep(_POLL_SECONDS)
        if self._signals and not passed_on:  # the signal has ended the command, but its children?
            simulation.interrupt(self._signals[0])
            while simulation.exit_code() is None:
                time.sleep(_POLL_SECONDS)
        return code

    def drain(self) -> None:
        """Commit every row, and let a first training finish. A further signal cuts this short."""
        self._display.close()
        signals = len(self._signals)

        def within(seconds: float) -> Callable[[], bool]:
            deadline = time.monotonic() + seconds
            return lambda: len(self._signals) > signals or time.monotonic() > deadline

        if stager := self._services.get("stage"):
            stager.finish("--until-idle", self._scheduler.stop, within(float("inf")))
        if (orchestrator := self._services.get("orchestrate")) and not self._signals:
            orchestrator.finish(
                "--until-trained",
                lambda job: os.kill(int(job), signal.SIGUSR1),
                within(_FIRST_TRAINING_SECONDS),
            )

    def stop(self) -> None:
        self._display.close()
        for service in self._services.values():
            service.stop()
        if self._broker:
            self._broker.stop()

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
