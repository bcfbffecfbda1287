"""Takes rounds of training through their jobs, within a budget."""

import logging
import shutil
import time
from dataclasses import replace
from pathlib import Path

from ams.errors import FormatError
from ams.store.archive import Archive
from ams.store.training import (
    REQUEST_FILE,
    RESULT_FILE,
    WORKER_IDLE_SECONDS,
    Request,
    Result,
    Step,
)
from ams_orchestrator.lease import sole_orchestrator
from ams_orchestrator.ledger import Ledger, Round
from ams_orchestrator.promotion import conclude, record_failure
from ams_orchestrator.schedulers.interface import JobSpec, Scheduler, SchedulerError, State
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.steps import Budget, need_of, step_spec, steps_of, trainer_spec
from ams_orchestrator.tables import DomainTable, TrainingTable

log = logging.getLogger("ams.orchestrator")

# Sooner than it would leave by itself, so that no request meets a trainer on its way out.
_RETIRE_SECONDS = 0.8 * WORKER_IDLE_SECONDS


class _StepFailed(Exception):
    """The message says how."""


class Crew:
    """It goes on with the rounds and jobs that the catalog's ledger has."""

    def __init__(self, archive: Archive, scheduler: Scheduler, budget: Budget) -> None:
        self._archive, self._scheduler, self._budget = archive, scheduler, budget
        self.ledger = Ledger.read(archive)
        self._inherited = set(self.ledger.jobs)
        self._jobs: dict[str, Job] = {}
        self._since: dict[str, float] = {}  # when a job began to run a step, or to be idle
        self._asked: set[str] = set()
        self._litter: list[Path] = []
        for domain, round in self.ledger.rounds.items():
            log.info("%s: taking over the job %s", domain, round.job)

    def warm_up(self, table: TrainingTable, memory: int | None) -> None:
        """Have a trainer running, so that the first round need not wait for Python to start."""
        if not self.ledger.jobs:
            self._enter(trainer_spec(self._archive.root, table, memory))
            self.save()

    def has_room(self, recipe: DomainTable) -> bool:
        """A round that is larger than the whole budget gets its turn alone."""
        return not self.ledger.rounds or self._budget.holds(self._reserved() + need_of(recipe))

    def begin(self, request: Request, recipe: DomainTable) -> None:
        round = Round(request=request, recipe=recipe, steps=steps_of(recipe))
        request.write(request.folder / REQUEST_FILE)
        self.ledger.rounds[request.domain] = round
        self._assign(round)

    def tend(self) -> bool:
        """Move every round on as far as it goes, and say whether one has ended."""
        rounds = list(self.ledger.rounds.values())
        for round in rounds:
            try:
                if not self._advance(round):
                    continue
            except (_StepFailed, SchedulerError, FormatError) as error:
                record_failure(self._archive, round.request.domain, str(error))
                self._dismiss(round.job)
            self._end(round)
        for name in self._idle():
            idle = time.monotonic() - self._since.setdefault(name, time.monotonic())
            try:
                if self._job(name).status.code is None and idle < _RETIRE_SECONDS:
                    continue
            except SchedulerError as error:
                log.warning("no trainer is waiting for rows: %s", error)
            self._dismiss(name)
            self.save()
        return len(self.ledger.rounds) < len(rounds)

    def save(self) -> None:
        """Folders go only after the ledger has forgotten them, or their jobs would run again."""
        self.ledger.write(self._archive)
        while self._litter:
            shutil.rmtree(self._litter.pop(), ignore_errors=True)

    def close(self) -> None:
        """End the jobs. All that they write appears by rename, so there is nothing to wait for."""
        for name in list(self.ledger.jobs):
            self._dismiss(name)
        self.ledger.rounds.clear()
        self._litter.append(self._archive.root / "work" / "rounds")
        self.save()

    def _advance(self, round: Round) -> bool:
        """Say whether the round has its result."""
        job, request, step = self._job(round.job), round.request, round.steps[0]
        if step is Step.FIT and round.job not in self._asked:
            request.write(job.spec.folder / REQUEST_FILE)
            self._asked.add(round.job)
        if (event := job.event()) and event.state is State.QUEUED and event.reason:
            log.info("%s: the %s job %s", request.domain, step, event)
        status = job.status
        if result := Result.read(request.folder / RESULT_FILE):
            conclude(self._archive, request, result, round.seconds)
            if step is not Step.FIT:
                self._dismiss(round.job)
            return True
        if status.state is State.QUEUED:
            return False
        seconds = time.monotonic() - self._since.setdefault(round.job, time.monotonic())
        if status.code is None:
            if step is Step.FIT and seconds > (round.recipe.train.time_limit or seconds):
                raise _StepFailed("training passed its time limit")
            return False
        if status.code or len(round.steps) == 1:
            what = "selection" if step is Step.SELECT else "training"
            raise _StepFailed(f"{what} {status}: {job.last_words()}")
        self._dismiss(round.job)
        round.steps.pop(0)
        round.seconds += seconds
        self._assign(round)
        return False

    def _assign(self, round: Round) -> None:
        """Write down the job for a round's next step, and make room for it."""
        root, recipe, idle = self._archive.root, round.recipe, self._idle()
        if round.steps[0] is Step.FIT:
            spec = trainer_spec(root, recipe.train, round.request.memory)
            alike = [name for name in idle if _can_serve(self.ledger.jobs[name], spec)]
            round.job = alike[0] if alike else self._enter(spec)
        else:
            round.job = self._enter(step_spec(root, round.steps[0], recipe, round.request))
        self._since.pop(round.job, None)
        self._asked.discard(round.job)
        used = self._reserved()
        for name in self._idle():
            wanted = self.ledger.jobs[name].resources
            used += Budget(wanted.cores, wanted.gpus)
            if not self._budget.holds(used):
                self._dismiss(name)
        self.save()

    def _end(self, round: Round) -> None:
        del self.ledger.rounds[round.request.domain]
        self._since.pop(round.job, None)
        self._litter.append(round.request.folder)
        self.save()

    def _enter(self, spec: JobSpec) -> str:
        self.ledger.jobs[spec.folder.name] = spec
        return spec.folder.name

    def _job(self, name: str) -> Job:
        if name not in self._jobs:
            spec = self.ledger.jobs[name]
            found = self._scheduler.find(spec.folder) if name in self._inherited else None
            self._jobs[name] = Job(self._scheduler, spec, found)
        return self._jobs[name]

    def _dismiss(self, name: str) -> None:
        spec, job = self.ledger.jobs.pop(name), self._jobs.pop(name, None)
        self._since.pop(name, None)
        self._asked.discard(name)
        try:
            if id := job.id if job else self._scheduler.find(spec.folder):
                self._scheduler.cancel(id)
        except SchedulerError as error:
            log.warning("cannot cancel the job %s: %s", name, error)
        self._litter.append(spec.folder)

    def _reserved(self) -> Budget:
        return sum((need_of(round.recipe) for round in self.ledger.rounds.values()), Budget())

    def _idle(self) -> list[str]:
        busy = {round.job for round in self.ledger.rounds.values()}
        return [name for name in self.ledger.jobs if name not in busy]


def dismiss_orphans(store: Path, scheduler: Scheduler) -> None:
    """End the jobs of an orchestrator that has died, and will not be started again."""
    archive = Archive(store)
    with sole_orchestrator(archive):
        Crew(archive, scheduler, Budget()).close()


def _can_serve(idle: JobSpec, wanted: JobSpec) -> bool:
    """A trainer that began before there was an estimate has the site's default memory."""
    has, needs = idle.resources.memory, wanted.resources.memory
    resources = replace(idle.resources, memory=needs)
    same = (
        replace(idle, command=wanted.command, folder=wanted.folder, resources=resources) == wanted
    )
    return same and not (has and needs and has < needs)
