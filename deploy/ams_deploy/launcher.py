"""The launcher: carries out a `DeploymentPlan`, running the simulation with its services."""

import math
import signal
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

from ams.errors import BrokerError, InputError, StoreError
from ams.settings import Mode
from ams_deploy.display import Display
from ams_deploy.failures import error_text
from ams_deploy.jobs import SimulationJobs
from ams_deploy.namespaces import derived_namespace, record_namespace
from ams_deploy.partition_manager import PartitionManager
from ams_deploy.partitions import ML, SIMULATION, STAGE
from ams_deploy.plan import DeploymentPlan
from ams_deploy.reporter import RunReporter
from ams_deploy.simulation import ForegroundCommand
from ams_deploy.supervisor import ServiceSupervisor
from ams_orchestrator.schedulers.interface import Scheduler

if TYPE_CHECKING:
    from ams_deploy.run_broker import RunBroker

_POLL_SECONDS = 0.02
# The services start after this long. The launcher loads its own libraries meanwhile, and a command
# that ends sooner needs no others.
_HEAD_START_SECONDS = 0.7
_PARTITIONS = {Mode.OFF: [], Mode.LEARN: [STAGE, ML]}
# These are passed on to the command, to which they may mean "write a checkpoint".
_FORWARDED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)


def launch(plan: DeploymentPlan, display: Display) -> int:
    """Run the plan and return the simulation's exit code. All that it starts is always stopped."""
    launcher = _Launcher(plan, display)
    with ExitStack() as stack:
        code = launcher.run(stack)
    launcher.reporter.summarise()
    return code


class _Launcher:
    """The state of one run: its environment, its broker and the signals that it has received."""

    def __init__(self, plan: DeploymentPlan, display: Display) -> None:
        self._plan, self._say = plan, display.say
        self._store, self._mode, id = plan.settings.store, plan.settings.mode, uuid.uuid4().hex
        self.reporter = RunReporter(plan, id, display)
        self._broker: RunBroker | None = None
        self._environment = {"AMS_STORE": str(self._store), "AMS_MODE": str(self._mode)}
        self._environment["AMS_RUN"] = id
        self._reported: set[str] = set()
        self._signals: list[int] = []  # that stop the run
        self._to_forward: deque[int] = deque()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda received, _: self._signals.append(received))
        # The command inherits an ignored signal, so that one is caught only after it has started.
        self._catch(*(each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN))

    def run(self, stack: ExitStack) -> int:
        """Start everything, wait for the simulation, and drain the rows.

        Clean-up goes in `stack`.
        """
        plan, partitions = self._plan, _PARTITIONS.get(self._mode, [STAGE])
        if partitions:
            self._create_store()
            self._environment["AMS_BROKER"] = self._open_broker(stack)
        manager = stack.enter_context(closing(PartitionManager(plan)))
        targets = manager.open(partitions + [SIMULATION] * bool(plan.jobs), self._until(math.inf))
        if self._signals:
            return 128 + self._signals[0]
        supervisor = ServiceSupervisor(plan, targets, self._environment, self._say)
        stack.callback(self._non_fatal("cannot stop the services")(supervisor.stop))
        work = self._start(stack, targets[SIMULATION].open() if plan.jobs else None)
        self._catch(*_FORWARDED)
        jobs = work.states if isinstance(work, SimulationJobs) else {}
        with self.reporter.reporting(jobs):
            code = self._watch(work, supervisor)
        self.reporter.record(jobs, code)
        if partitions and self._may_be_short:
            with suppress(Exception):  # the services then do that work, and say what fails
                supervisor.dismiss_starting(
                    self.reporter.store_writer, self._environment["AMS_RUN"]
                )
        drained = False
        with self._non_fatal("cannot stage the last rows"):
            drained = supervisor.drain(self._until(plan.deadline.end))
        if plan.jobs and not drained:
            code = code or 1
        if not self._signals:
            last = min(plan.deadline.stop, time.monotonic() + plan.services.last_training_seconds)
            with self._non_fatal("cannot run the last training"):
                supervisor.train_last(self._until(last))
        self.reporter.record(jobs, code)
        return code

    @property
    def _may_be_short(self) -> bool:
        """Whether the launcher could end the run without its services."""
        return not (self._plan.jobs or self._broker)

    def _create_store(self) -> None:
        """Create the store's folder. A full or read-only disk does not stop `ams run`'s command."""
        try:
            self._store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"cannot create a store at {self._store}: {error.strerror}"
            if self._plan.jobs or isinstance(error, FileExistsError | NotADirectoryError):
                raise StoreError(problem) from None
            self._say(f"{problem}; the command runs all the same")

    def _open_broker(self, stack: ExitStack) -> str:
        """Start or check the broker, and return the value of `AMS_BROKER`.

        For `ams run`, only a wrong setting is fatal. Other failures leave the run without a broker.
        """
        settings, spans = self._plan.settings, self._plan.spans_hosts
        if not settings.broker:
            return ""
        try:
            from ams_deploy.run_broker import RunBroker

            namespace = settings.namespace or derived_namespace(self._store)
            self._broker = RunBroker(settings.broker, self._store, self._say, spans=spans)
        except Exception as error:
            if self._plan.jobs or isinstance(error, InputError | BrokerError):
                raise
            self._say(f"no broker, so rows go through the store: {error_text(error)}")
            return ""
        stack.callback(self._non_fatal("cannot stop the broker")(self._broker.stop))
        record_namespace(self._store, namespace)
        self._environment["AMS_NAMESPACE"] = namespace
        self._say(f"the namespace on the broker is {namespace}")
        return self._broker.location

    def _start(
        self, stack: ExitStack, scheduler: Scheduler | None
    ) -> ForegroundCommand | SimulationJobs:
        if scheduler is None:
            return ForegroundCommand(list(self._plan.command), self._environment)
        jobs = stack.enter_context(closing(SimulationJobs(self._plan, scheduler, self._say)))
        jobs.start(self._environment)
        return jobs

    def _watch(
        self, work: ForegroundCommand | SimulationJobs, supervisor: ServiceSupervisor
    ) -> int:
        """Keep the services up until the simulation ends."""
        forwarded, services_start = 0, time.monotonic() + _HEAD_START_SECONDS * self._may_be_short
        while (code := work.exit_code()) is None:
            with self._non_fatal("cannot learn the time limit"):
                if not self._signals and self._plan.deadline.time_to_stop():
                    self._say("the time limit is near, so the run stops; the next one goes on")
                    self._signals.append(signal.SIGTERM)
            while self._to_forward:
                work.forward(self._to_forward.popleft())
            for number in self._signals[forwarded:]:
                work.interrupt(number)
                forwarded += 1
            with self._non_fatal("cannot keep the services running"):
                if time.monotonic() >= services_start:
                    supervisor.ensure_running()
            with self._non_fatal("cannot keep the broker running"):
                if self._broker:
                    self._broker.ensure_running()
            time.sleep(_POLL_SECONDS)
        if self._signals and not forwarded:  # the command has died, but its children may live
            work.interrupt(self._signals[0])
            while work.exit_code() is None:
                time.sleep(_POLL_SECONDS)
        return code

    @contextmanager
    def _non_fatal(self, context: str) -> Iterator[None]:
        """Report an error once for each `context`, and let the simulation go on."""
        try:
            yield
        except Exception as error:
            if context not in self._reported:
                self._reported.add(context)
                self._say(f"{context}: {error_text(error)}")

    def _catch(self, *numbers: int) -> None:
        for number in numbers:
            signal.signal(number, lambda received, _: self._to_forward.append(received))

    def _until(self, deadline: float) -> Callable[[], bool]:
        """A `give_up` function that turns true at the deadline or at the next stop signal."""
        signals = len(self._signals)
        return lambda: len(self._signals) > signals or time.monotonic() > deadline
