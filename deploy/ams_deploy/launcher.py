"""Carries out a plan: the simulation, with the services around it."""

import math
import signal
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from ams.errors import BrokerError, InputError, StoreError
from ams.settings import Mode
from ams_deploy.display import Display
from ams_deploy.failures import in_words
from ams_deploy.jobs import Jobs
from ams_deploy.namespaces import derived_namespace, record_namespace
from ams_deploy.partitions import ML, SIMULATION, STAGE
from ams_deploy.plan import Plan
from ams_deploy.reporter import Reporter
from ams_deploy.simulation import Simulation
from ams_deploy.site import Site
from ams_deploy.staff import Staff
from ams_orchestrator.schedulers.interface import Scheduler

if TYPE_CHECKING:
    from ams_deploy.run_broker import RunBroker

_POLL_SECONDS = 0.03
_PARTITIONS = {Mode.OFF: [], Mode.LEARN: [STAGE, ML]}
# What these mean is the command's business, such as "write a checkpoint".
_FORWARDED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)


def launch(plan: Plan, display: Display) -> int:
    """Return the simulation's exit code. Whatever happens, all that was started is ended."""
    run = _Run(plan, display)
    with ExitStack() as stack:
        code = run.conduct(stack)
    run.reporter.summarise()
    return code


class _Run:
    def __init__(self, plan: Plan, display: Display) -> None:
        self._plan, self._say = plan, display.say
        self._store, self._mode, id = plan.setting.store, plan.setting.mode, uuid.uuid4().hex
        self.reporter = Reporter(plan, id, display)
        self._broker: RunBroker | None = None
        self._environment = {"AMS_STORE": str(self._store), "AMS_MODE": str(self._mode)}
        self._environment["AMS_RUN"] = id
        self._troubles: set[str] = set()
        self._signals: list[int] = []  # that stop the run
        self._to_forward: deque[int] = deque()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda received, _: self._signals.append(received))
        # The command inherits an ignored signal, so that one is caught only after it has started.
        self._catch(*(each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN))

    def conduct(self, stack: ExitStack) -> int:
        """Start, watch and drain. `stack` gets what ends each part."""
        plan, partitions = self._plan, _PARTITIONS.get(self._mode, [STAGE])
        if partitions:
            self._create_store()
            self._environment["AMS_BROKER"] = self._open_broker(stack)
        site = stack.enter_context(closing(Site(plan)))
        places = site.open(partitions + [SIMULATION] * bool(plan.jobs), self._until(math.inf))
        if self._signals:
            return 128 + self._signals[0]
        staff = Staff(plan, places, self._environment, self._say)
        stack.callback(self._contained("cannot stop the services")(staff.stop))
        work = self._start(stack, places[SIMULATION].open() if plan.jobs else None)
        self._catch(*_FORWARDED)
        jobs = work.states if isinstance(work, Jobs) else {}
        with self.reporter.reporting(jobs):
            code = self._watch(work, staff)
        self.reporter.record(jobs, code)
        drained = False
        with self._contained("cannot stage the last rows"):
            drained = staff.drain(self._until(plan.clock.end))
        if plan.jobs and not drained:
            code = code or 1
        if not self._signals:
            last = min(plan.clock.stop, time.monotonic() + plan.services.last_training_seconds)
            with self._contained("cannot run the last training"):
                staff.train_last(self._until(last))
        self.reporter.record(jobs, code)
        return code

    def _create_store(self) -> None:
        """A file in the way is the user's mistake. A full or read-only disk stops no command."""
        try:
            self._store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"cannot create a store at {self._store}: {error.strerror}"
            if self._plan.jobs or isinstance(error, FileExistsError | NotADirectoryError):
                raise StoreError(problem) from None
            self._say(f"{problem}; the command runs all the same")

    def _open_broker(self, stack: ExitStack) -> str:
        """The value of `AMS_BROKER`. Only a wrong setting keeps a command from starting."""
        setting, spans = self._plan.setting, self._plan.spans_hosts
        if not setting.broker:
            return ""
        try:
            from ams_deploy.run_broker import RunBroker

            namespace = setting.namespace or derived_namespace(self._store)
            self._broker = RunBroker(setting.broker, self._store, self._say, spans=spans)
        except Exception as error:
            if self._plan.jobs or isinstance(error, InputError | BrokerError):
                raise
            self._say(f"no broker, so rows go through the store: {in_words(error)}")
            return ""
        stack.callback(self._contained("cannot stop the broker")(self._broker.stop))
        record_namespace(self._store, namespace)
        self._environment["AMS_NAMESPACE"] = namespace
        self._say(f"the namespace on the broker is {namespace}")
        return self._broker.setting

    def _start(self, stack: ExitStack, scheduler: Scheduler | None) -> Simulation | Jobs:
        if scheduler is None:
            return Simulation(list(self._plan.command), self._environment)
        jobs = stack.enter_context(closing(Jobs(self._plan, scheduler, self._say)))
        jobs.start(self._environment)
        return jobs

    def _watch(self, work: Simulation | Jobs, staff: Staff) -> int:
        """Keep the services up until the simulation ends."""
        passed_on = 0
        while (code := work.exit_code()) is None:
            with self._contained("cannot learn the time limit"):
                if not self._signals and self._plan.clock.time_to_stop():
                    self._say("the time limit is near, so the run stops; the next one goes on")
                    self._signals.append(signal.SIGTERM)
            while self._to_forward:
                work.forward(self._to_forward.popleft())
            for number in self._signals[passed_on:]:
                work.interrupt(number)
                passed_on += 1
            with self._contained("cannot keep the services running"):
                staff.keep_up()
            with self._contained("cannot keep the broker running"):
                if self._broker:
                    self._broker.keep_up()
            time.sleep(_POLL_SECONDS)
        if self._signals and not passed_on:  # the signal has ended the command, but its children?
            work.interrupt(self._signals[0])
            while work.exit_code() is None:
                time.sleep(_POLL_SECONDS)
        return code

    @contextmanager
    def _contained(self, trouble: str) -> Iterator[None]:
        """An error beside the simulation is told once, and changes nothing else."""
        try:
            yield
        except Exception as error:
            if trouble not in self._troubles:
                self._troubles.add(trouble)
                self._say(f"{trouble}: {in_words(error)}")

    def _catch(self, *numbers: int) -> None:
        for number in numbers:
            signal.signal(number, lambda received, _: self._to_forward.append(received))

    def _until(self, deadline: float) -> Callable[[], bool]:
        """Says to give up at the deadline, or at a further signal."""
        signals = len(self._signals)
        return lambda: len(self._signals) > signals or time.monotonic() > deadline
