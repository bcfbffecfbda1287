"""Watches a store, has models trained, and publishes or withdraws them."""

import logging
import math
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any

from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance
from ams.errors import FormatError, InputError
from ams.settings import retention_bytes
from ams.store.archive import Archive
from ams.store.catalog import Domain
from ams.store.training import Request, Step, round_folder
from ams.transport.interface import Control
from ams_orchestrator.arrivals import Arrivals
from ams_orchestrator.crew import Crew
from ams_orchestrator.policy import Observation, Phase, Progress, effort, phase
from ams_orchestrator.promotion import read_progress
from ams_orchestrator.recipes import Orders
from ams_orchestrator.retention import retain
from ams_orchestrator.schedulers.interface import Scheduler
from ams_orchestrator.steps import steps_of
from ams_orchestrator.supervision import Supervisor
from ams_orchestrator.tables import DomainTable
from ams_orchestrator.timings import meter

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 0.02
_SURVEY_SECONDS = 0.1
_LAST_ROUND_SETBACKS = 3
_UNPROMPTED_SECONDS = 1.0  # between surveys, where stagers send notices but none has come


@dataclass(frozen=True)
class Prompts:
    """What other threads and signal handlers can tell an orchestrator."""

    stop: threading.Event
    # Exit after one more round for each domain that lacks a model. So a run that was too short
    # for a model still leaves one for the next.
    finish: threading.Event
    new_data: threading.Event
    job_messages: SimpleQueue[Any]


@dataclass
class _Watch:
    """What is remembered of a domain's reports between surveys."""

    latest: Stats
    at_training: Stats
    miss_share: float = 0.0
    cheap: bool = False

    def update(self, stats: Stats) -> None:
        old, self.latest = self.latest, stats
        if stats.rows > old.rows:
            self.cheap = 2 * (stats.too_cheap - old.too_cheap) > stats.rows - old.rows
            answered = stats.surrogate_rows + stats.audits - old.surrogate_rows - old.audits
            self.miss_share = 1 - answered / (stats.rows - old.rows)


class Orchestrator:
    """Gives the domains their rounds of training, first to the one that has waited longest."""

    def __init__(
        self, archive: Archive, scheduler: Scheduler, control: Control | None, orders: Orders
    ) -> None:
        """The caller must be the store's `sole_orchestrator`."""
        self._archive, self._control, self._orders = archive, control, orders
        self._crew = Crew(archive, scheduler, orders.budget)
        self._supervisor, self._retention = Supervisor(archive), retention_bytes()
        self._watches: dict[str, _Watch] = {}
        self._arrivals = Arrivals()
        self._finish_began = math.inf

    def run(self, prompts: Prompts) -> None:
        """After an error, as after a kill, the jobs are left for the next orchestrator."""
        surveyed = -math.inf
        recipes = list(self._orders.domains.values()) or [DomainTable()]
        built_in = [recipe for recipe in recipes if steps_of(recipe) == [Step.FIT]]
        if built_in and not prompts.finish.is_set():
            estimates = [past.memory or 0 for past in read_progress(self._archive).values()]
            self._crew.warm_up(built_in[0].train, max(estimates, default=0) or None)
        while not prompts.stop.is_set():
            while not prompts.job_messages.empty():
                if self._orders.admit(prompts.job_messages.get(), self._crew.ledger.received):
                    self._crew.save()
            with meter.timing("tend jobs"):
                ended, finishing = self._crew.tend(), prompts.finish.is_set()
            prompted = finishing or not self._control or prompts.new_data.is_set()
            wait = _SURVEY_SECONDS if prompted else _UNPROMPTED_SECONDS
            if ended or time.monotonic() - surveyed >= wait:
                surveyed = time.monotonic()
                prompts.new_data.clear()
                if not self.survey(finishing=finishing) and finishing:
                    break
            time.sleep(_POLL_SECONDS)
        self._crew.close()

    @meter.timing("survey")
    def survey(self, *, finishing: bool = False) -> bool:
        """Begin the rounds that are due and have room, and say whether any is due."""
        past, rounds = defaultdict(Progress, read_progress(self._archive)), self._crew.ledger.rounds
        wanted = (Phase.DUE, Phase.BACKING_OFF) if finishing else (Phase.DUE,)
        due = {
            domain: seen
            for domain, seen in self._observe(past).items()
            if (not finishing or self._owed(domain, past[domain], seen))
            and phase(past[domain], seen) in wanted
        }
        for domain in sorted(due.keys() - rounds.keys(), key=lambda name: (past[name].ended, name)):
            seen, recipe = due[domain], self._orders.recipe(domain, self._crew.ledger.received)
            if not self._crew.has_room(recipe):
                break  # if smaller rounds could pass it, a large one might never have its turn
            assert seen.tolerance
            log.info("%s: training on %d stored rows", domain, seen.rows)
            request = Request(
                domain=domain,
                tolerance=seen.tolerance,
                folder=round_folder(self._archive.root),
                effort=effort(past[domain], seen),
                seconds_per_row=seen.seconds_per_row,
                cores=recipe.train.cores_per_task,
                gpus=recipe.train.gpus_per_task,
                selected=bool(recipe.select),
                memory=past[domain].memory,
            )
            deleted = retain(self._archive, domain, past[domain].through, self._retention)
            self._arrivals.deleted(domain, deleted)
            self._crew.begin(request, recipe)
            self._watches[domain].at_training = self._watches[domain].latest
        return bool(due)

    def _owed(self, domain: str, progress: Progress, seen: Observation) -> bool:
        """Whether a domain gets one last round, so that the next run has a model."""
        self._finish_began = min(self._finish_began, seen.now)
        if progress.ended >= self._finish_began:
            return False
        hopeful = progress.setbacks < _LAST_ROUND_SETBACKS and not self._archive.model_in_use(
            domain
        )
        return progress.tolerance != seen.tolerance or hopeful

    def _observe(self, past: dict[str, Progress]) -> dict[str, Observation]:
        with self._archive.catalog.reading() as catalog:
            domains, reports = catalog.domains(), defaultdict(Stats, catalog.stats())
            counts = self._arrivals.count(catalog, {name: past[name].through for name in domains})
        observations, pins = {}, self._archive.pins()
        for name, domain in domains.items():
            stats = reports[name]
            watch = self._watches.setdefault(name, _Watch(Stats(), stats))
            watch.update(stats)
            tolerance = domain.tolerance or self._configured_tolerance(domain)
            if tolerance:
                self._supervisor.review(name, stats, tolerance.risk)
            if self._control:
                announce_latest(self._archive, self._control, name)
            recipe = self._orders.recipe(name, self._crew.ledger.received)
            observations[name] = Observation(
                tolerance,
                counts[name].rows,
                counts[name].new_misses,
                stats.seconds_per_row,
                watch.miss_share,
                stats.audits - watch.at_training.audits,
                stats.violations - watch.at_training.violations,
                time.time(),
                idle=watch.cheap or name in pins,
                built_in=steps_of(recipe) == [Step.FIT],
            )
        return observations

    def _configured_tolerance(self, domain: Domain) -> Tolerance | None:
        """For rows that came with none."""
        tolerance = self._orders.recipe(domain.name, {}).tolerance()
        try:
            return tolerance and tolerance.by_column(domain.schema)
        except InputError as error:
            _warn_once(f"{domain.name}: {error}")
            return None


def announce_latest(archive: Archive, control: Control, domain: str) -> None:
    """Pass the store's publication on to the broker, whoever made it."""
    with suppress(FormatError):
        if news := archive.directory.latest(domain, control.announced(domain)):
            control.announce(news)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
