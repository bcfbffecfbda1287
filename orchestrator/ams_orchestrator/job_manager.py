"""Runs the jobs of each round of training, step by step, within a budget of cores and GPUs."""

import logging
import shutil
import time
from dataclasses import replace
from pathlib import Path

from ams.errors import FormatError
from ams.store.training import (
    REQUEST_FILE,
    RESULT_FILE,
    WORKER_IDLE_SECONDS,
    TrainingRequest,
    TrainingResult,
    TrainingStep,
)
from ams.store.writer import StoreWriter
from ams_orchestrator.lease import orchestrator_lease
from ams_orchestrator.promotion import finish_round, record_failure
from ams_orchestrator.schedulers.interface import JobSpec, JobState, Scheduler, SchedulerError
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.state import ActiveRound, OrchestratorState
from ams_orchestrator.steps import ResourceBudget, resources_of, step_spec, steps_of, trainer_spec
from ams_orchestrator.tables import DomainTable, TrainingTable

log = logging.getLogger("ams.orchestrator")

# An idle trainer is cancelled before it would exit by itself, so that no request goes to one that
# is exiting.
_RETIRE_SECONDS = 0.8 * WORKER_IDLE_SECONDS


class _StepFailed(Exception):
    """Raised when a step's job fails or passes its time limit."""


class JobManager:
    """Submits, polls and cancels the jobs of the active rounds.

    Its state is in the catalog, so it takes over the rounds and jobs of an orchestrator that died.
    """

    def __init__(self, store: StoreWriter, scheduler: Scheduler, budget: ResourceBudget) -> None:
        self._store, self._scheduler, self._budget = store, scheduler, budget
        self.state = OrchestratorState.read(store)
        self._inherited = set(self.state.jobs)
        self._jobs: dict[str, Job] = {}
        self._since: dict[str, float] = {}  # when a job began to run a step, or to be idle
        self._requests_sent: set[str] = set()
        self._stale_folders: list[Path] = []
        for domain, round in self.state.rounds.items():
            log.info("%s: taking over the job %s", domain, round.job)

    def warm_up(self, table: TrainingTable, memory: int | None) -> None:
        """Start an idle trainer, so that the first round need not wait for Python to start."""
        if not self.state.jobs:
            self._register_job(trainer_spec(self._store.root, table, memory))
            self.save()

    def has_capacity(self, recipe: DomainTable) -> bool:
        """Whether a round fits the budget now. One that exceeds the whole budget runs alone."""
        return not self.state.rounds or self._budget.covers(self._reserved() + resources_of(recipe))

    def begin(self, request: TrainingRequest, recipe: DomainTable) -> None:
        """Start a round."""
        round = ActiveRound(request=request, recipe=recipe, steps=steps_of(recipe))
        request.write(request.folder / REQUEST_FILE)
        self.state.rounds[request.domain] = round
        self._assign(round)

    def poll(self) -> bool:
        """Advance every round and retire idle trainers. Returns whether a round has ended."""
        rounds = list(self.state.rounds.values())
        for round in rounds:
            try:
                if not self._advance(round):
                    continue
            except (_StepFailed, SchedulerError, FormatError) as error:
                record_failure(self._store, round.request.domain, str(error))
                self._cancel(round.job)
            self._end(round)
        for name in self._idle():
            idle = time.monotonic() - self._since.setdefault(name, time.monotonic())
            try:
                if self._job(name).status.code is None and idle < _RETIRE_SECONDS:
                    continue
            except SchedulerError as error:
                log.warning("no trainer is waiting for rows: %s", error)
            self._cancel(name)
            self.save()
        return len(self.state.rounds) < len(rounds)

    def save(self) -> None:
        """Write the state to the catalog, and then delete the folders of finished jobs.

        In the other order, a restarted orchestrator would not find those jobs and would rerun them.
        """
        self.state.write(self._store)
        while self._stale_folders:
            shutil.rmtree(self._stale_folders.pop(), ignore_errors=True)

    def close(self) -> None:
        """Cancel all jobs at once. They write atomically, so none needs time to finish."""
        for name in list(self.state.jobs):
            self._cancel(name)
        self.state.rounds.clear()
        self._stale_folders.append(self._store.root / "work" / "rounds")
        self.save()

    def _advance(self, round: ActiveRound) -> bool:
        """Check a round's job, and start its next step if due.

        Returns whether the round is over.
        """
        job, request, step = self._job(round.job), round.request, round.steps[0]
        if step is TrainingStep.FIT and round.job not in self._requests_sent:
            request.write(job.spec.folder / REQUEST_FILE)
            self._requests_sent.add(round.job)
        if (event := job.status_change()) and event.state is JobState.QUEUED and event.reason:
            log.info("%s: the %s job %s", request.domain, step, event)
        status = job.status
        if result := TrainingResult.read(request.folder / RESULT_FILE):
            finish_round(self._store, request, result, round.seconds)
            if step is not TrainingStep.FIT:
                self._cancel(round.job)
            return True
        if status.state is JobState.QUEUED:
            return False
        seconds = time.monotonic() - self._since.setdefault(round.job, time.monotonic())
        if status.code is None:
            if step is TrainingStep.FIT and seconds > (round.recipe.train.time_limit or seconds):
                raise _StepFailed("training passed its time limit")
            return False
        if status.code or len(round.steps) == 1:
            what = "selection" if step is TrainingStep.SELECT else "training"
            raise _StepFailed(f"{what} {status}: {job.log_tail()}")
        self._cancel(round.job)
        round.steps.pop(0)
        round.seconds += seconds
        self._assign(round)
        return False

    def _assign(self, round: ActiveRound) -> None:
        """Record the job for a round's next step, and cancel idle trainers beyond the budget."""
        root, recipe, idle = self._store.root, round.recipe, self._idle()
        if round.steps[0] is TrainingStep.FIT:
            spec = trainer_spec(root, recipe.train, round.request.memory)
            alike = [name for name in idle if _can_serve(self.state.jobs[name], spec)]
            round.job = alike[0] if alike else self._register_job(spec)
        else:
            round.job = self._register_job(step_spec(root, round.steps[0], recipe, round.request))
        self._since.pop(round.job, None)
        self._requests_sent.discard(round.job)
        used = self._reserved()
        for name in self._idle():
            wanted = self.state.jobs[name].resources
            used += ResourceBudget(wanted.cores, wanted.gpus)
            if not self._budget.covers(used):
                self._cancel(name)
        self.save()

    def _end(self, round: ActiveRound) -> None:
        del self.state.rounds[round.request.domain]
        self._since.pop(round.job, None)
        self._stale_folders.append(round.request.folder)
        self.save()

    def _register_job(self, spec: JobSpec) -> str:
        self.state.jobs[spec.folder.name] = spec
        return spec.folder.name

    def _job(self, name: str) -> Job:
        """The job of this name. It is submitted on first use, unless it was taken over."""
        if name not in self._jobs:
            spec = self.state.jobs[name]
            found = self._scheduler.find(spec.folder) if name in self._inherited else None
            self._jobs[name] = Job(self._scheduler, spec, found)
        return self._jobs[name]

    def _cancel(self, name: str) -> None:
        spec, job = self.state.jobs.pop(name), self._jobs.pop(name, None)
        self._since.pop(name, None)
        self._requests_sent.discard(name)
        try:
            if id := job.id if job else self._scheduler.find(spec.folder):
                self._scheduler.cancel(id)
        except SchedulerError as error:
            log.warning("cannot cancel the job %s: %s", name, error)
        self._stale_folders.append(spec.folder)

    def _reserved(self) -> ResourceBudget:
        return sum(
            (resources_of(round.recipe) for round in self.state.rounds.values()), ResourceBudget()
        )

    def _idle(self) -> list[str]:
        busy = {round.job for round in self.state.rounds.values()}
        return [name for name in self.state.jobs if name not in busy]


def cancel_orphans(store: Path, scheduler: Scheduler) -> None:
    """End the jobs of an orchestrator that has died, and will not be started again."""
    store_writer = StoreWriter(store)
    with orchestrator_lease(store_writer):
        JobManager(store_writer, scheduler, ResourceBudget()).close()


def _can_serve(idle: JobSpec, wanted: JobSpec) -> bool:
    """Whether an idle trainer matches the wanted job and has enough memory.

    One that started before there was an estimate has the site's default, which counts as enough.
    """
    has, needs = idle.resources.memory, wanted.resources.memory
    resources = replace(idle.resources, memory=needs)
    same = (
        replace(idle, command=wanted.command, folder=wanted.folder, resources=resources) == wanted
    )
    return same and not (has and needs and has < needs)
