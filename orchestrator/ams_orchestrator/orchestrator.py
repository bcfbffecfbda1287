"""The orchestrator's main loop: watches a store, starts rounds of training, reviews audits."""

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

from ams.data.stats import Stats
from ams.data.tolerance import Tolerance
from ams.errors import FormatError, InputError
from ams.settings import retention_bytes
from ams.store.catalog import Domain
from ams.store.training import TrainingRequest, TrainingStep, round_folder
from ams.store.writer import StoreWriter
from ams.transport.interface import Control
from ams_orchestrator.audit_monitor import AuditMonitor
from ams_orchestrator.config import OrchestratorConfig
from ams_orchestrator.job_manager import JobManager
from ams_orchestrator.policy import (
    DomainPhase,
    DomainSnapshot,
    TrainingProgress,
    effort,
    needs_last_round,
    phase,
)
from ams_orchestrator.promotion import read_progress
from ams_orchestrator.retention import apply_retention
from ams_orchestrator.row_counts import RowCounter
from ams_orchestrator.schedulers.interface import Scheduler
from ams_orchestrator.steps import steps_of
from ams_orchestrator.tables import DomainTable
from ams_orchestrator.timings import meter

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 0.02
_SCHEDULE_SECONDS = 0.1
_QUIET_SCHEDULE_SECONDS = 1.0  # between polls, with a broker but no notice of new data


@dataclass(frozen=True)
class ControlEvents:
    """The events and the queue through which other threads and signal handlers reach the loop."""

    stop: threading.Event
    # Exit after one more round for each domain that lacks a model. So a run that was too short
    # for a model still leaves one for the next.
    finish: threading.Event
    new_data: threading.Event
    job_messages: SimpleQueue[Any]


@dataclass
class _RecentStats:
    """A domain's counters at the last poll and at its last training, and the recent rates."""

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
    """Schedules the domains' rounds of training, first for the one that has waited longest."""

    def __init__(
        self,
        store: StoreWriter,
        scheduler: Scheduler,
        control: Control | None,
        config: OrchestratorConfig,
    ) -> None:
        """The caller must hold the store's `orchestrator_lease`."""
        self._store, self._control, self._config = store, control, config
        self._job_manager = JobManager(store, scheduler, config.budget)
        self._audit_monitor, self._retention = AuditMonitor(store), retention_bytes()
        self._recent: dict[str, _RecentStats] = {}
        self._row_counter = RowCounter()
        self._finish_began = math.inf

    def run(self, events: ControlEvents) -> None:
        """Loop until told to stop. After an error, the jobs are left for a successor."""
        last_scheduled = -math.inf
        recipes = list(self._config.domains.values()) or [DomainTable()]
        built_in = [recipe for recipe in recipes if steps_of(recipe) == [TrainingStep.FIT]]
        if built_in and not events.finish.is_set():
            estimates = [past.memory or 0 for past in read_progress(self._store).values()]
            self._job_manager.warm_up(built_in[0].train, max(estimates, default=0) or None)
        while not events.stop.is_set():
            while not events.job_messages.empty():
                if self._config.accept_remote_job(
                    events.job_messages.get(), self._job_manager.state.received
                ):
                    self._job_manager.save()
            with meter.timing("tend jobs"):
                ended, finishing = self._job_manager.poll(), events.finish.is_set()
            notified = finishing or not self._control or events.new_data.is_set()
            wait = _SCHEDULE_SECONDS if notified else _QUIET_SCHEDULE_SECONDS
            if ended or time.monotonic() - last_scheduled >= wait:
                last_scheduled = time.monotonic()
                events.new_data.clear()
                if not self.schedule_rounds(finishing=finishing) and finishing:
                    break
            time.sleep(_POLL_SECONDS)
        self._job_manager.close()

    @meter.timing("survey")
    def schedule_rounds(self, *, finishing: bool = False) -> bool:
        """Start the rounds that are due and fit the budget. Returns whether any is due."""
        past, rounds = (
            defaultdict(TrainingProgress, read_progress(self._store)),
            self._job_manager.state.rounds,
        )
        wanted = (DomainPhase.DUE, DomainPhase.BACKING_OFF) if finishing else (DomainPhase.DUE,)
        due = {
            domain: snapshot
            for domain, snapshot in self._observe(past).items()
            if (not finishing or self._needs_last_round(domain, past[domain], snapshot))
            and phase(past[domain], snapshot) in wanted
        }
        for domain in sorted(due.keys() - rounds.keys(), key=lambda name: (past[name].ended, name)):
            snapshot, recipe = (
                due[domain],
                self._config.recipe(domain, self._job_manager.state.received),
            )
            if not self._job_manager.has_capacity(recipe):
                break  # letting smaller rounds pass could starve a large one
            assert snapshot.tolerance
            log.info("%s: training on %d stored rows", domain, snapshot.rows)
            request = TrainingRequest(
                domain=domain,
                tolerance=snapshot.tolerance,
                folder=round_folder(self._store.root),
                effort=effort(past[domain], snapshot),
                seconds_per_row=snapshot.seconds_per_row,
                cores=recipe.train.cores_per_task,
                gpus=recipe.train.gpus_per_task,
                selected=bool(recipe.select),
                memory=past[domain].memory,
            )
            deleted = apply_retention(self._store, domain, past[domain].through, self._retention)
            self._row_counter.deleted(domain, deleted)
            self._job_manager.begin(request, recipe)
            self._recent[domain].at_training = self._recent[domain].latest
        return bool(due)

    def _needs_last_round(
        self, domain: str, progress: TrainingProgress, snapshot: DomainSnapshot
    ) -> bool:
        """Whether a domain gets one last round, so that the next run has a model."""
        self._finish_began = min(self._finish_began, snapshot.now)
        if progress.ended >= self._finish_began:
            return False
        return needs_last_round(
            progress, snapshot.tolerance, bool(self._store.model_in_use(domain))
        )

    def _observe(self, past: dict[str, TrainingProgress]) -> dict[str, DomainSnapshot]:
        """Take a snapshot of each domain. Also reviews its audits and announces its model."""
        with self._store.catalog.reading() as catalog:
            domains, reports = catalog.domains(), defaultdict(Stats, catalog.stats())
            counts = self._row_counter.count(
                catalog, {name: past[name].through for name in domains}
            )
        snapshots, pins = {}, self._store.pins()
        for name, domain in domains.items():
            stats = reports[name]
            recent = self._recent.setdefault(name, _RecentStats(Stats(), stats))
            recent.update(stats)
            tolerance = domain.tolerance or self._configured_tolerance(domain)
            if tolerance:
                self._audit_monitor.review(name, stats, tolerance.risk)
            if self._control:
                announce_latest(self._store, self._control, name)
            recipe = self._config.recipe(name, self._job_manager.state.received)
            snapshots[name] = DomainSnapshot(
                tolerance,
                counts[name].rows,
                counts[name].new_misses,
                stats.seconds_per_row,
                recent.miss_share,
                stats.audits - recent.at_training.audits,
                stats.violations - recent.at_training.violations,
                time.time(),
                idle=recent.cheap or name in pins,
                built_in=steps_of(recipe) == [TrainingStep.FIT],
            )
        return snapshots

    def _configured_tolerance(self, domain: Domain) -> Tolerance | None:
        """The tolerance from the configuration, for a domain whose rows came without one."""
        tolerance = self._config.recipe(domain.name, {}).tolerance()
        try:
            return tolerance and tolerance.by_column(domain.schema)
        except InputError as error:
            _warn_once(f"{domain.name}: {error}")
            return None


def announce_latest(store: StoreWriter, control: Control, domain: str) -> None:
    """Forward a domain's newest publication to the broker, unless it has been sent already."""
    with suppress(FormatError):
        if publication := store.directory.latest(domain, control.announced(domain)):
            control.announce(publication)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
