"""Watches a store, has models trained, and publishes or withdraws them."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance
from ams.errors import FormatError
from ams.store.archive import Archive, holding
from ams.store.training import Request
from ams.transport.interface import Control
from ams_orchestrator.policy import Observation, Phase, Progress, after_failure, effort, phase
from ams_orchestrator.promotion import conclude, read_progress, write_progress
from ams_orchestrator.schedulers.interface import Scheduler
from ams_orchestrator.trainer import JobFailed, Trainer

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 0.02
_SURVEY_SECONDS = 0.1
_LAST_ROUND_SETBACKS = 3
_UNPROMPTED_SECONDS = 1.0  # between surveys, where stagers send notices but none has come


@contextmanager
def sole_orchestrator(store: Path) -> Iterator[None]:
    """Only one process at a time may train and publish on a store."""
    with holding(store, "orchestrate", "another orchestrator or `ams train` is using this store"):
        yield


@dataclass(frozen=True)
class Prompts:
    """What other threads and signal handlers can tell an orchestrator."""

    stop: threading.Event
    # Exit after one more round for each domain that lacks a model. So a run that was too short
    # for a model still leaves one for the next.
    finish: threading.Event
    new_data: threading.Event


@dataclass
class _Watch:
    """What is remembered of a domain's reports between surveys."""

    latest: Stats
    at_training: Stats
    miss_share: float = 0.0
    withdrawals: int = 0

    def update(self, stats: Stats) -> None:
        old, self.latest = self.latest, stats
        if stats.rows > old.rows:
            answered = stats.surrogate_rows + stats.audits - old.surrogate_rows - old.audits
            self.miss_share = 1 - answered / (stats.rows - old.rows)


class Orchestrator:
    """Trains one domain at a time, the one that has waited longest."""

    def __init__(self, archive: Archive, scheduler: Scheduler, control: Control | None) -> None:
        self._archive, self._control = archive, control
        self._trainer = Trainer(archive.root, scheduler)
        self._watches: dict[str, _Watch] = {}
        self._training: tuple[str, Tolerance] | None = None
        self._surveyed, self._finish_began = -math.inf, math.inf

    def run(self, prompts: Prompts) -> None:
        with sole_orchestrator(self._archive.root), closing(self._trainer):
            if not prompts.finish.is_set():
                self._trainer.warm_up()
            while not prompts.stop.is_set():
                self._take_result()
                finishing = prompts.finish.is_set()
                prompted = finishing or not self._control or prompts.new_data.is_set()
                wait = _SURVEY_SECONDS if prompted else _UNPROMPTED_SECONDS
                if time.monotonic() - self._surveyed >= wait:
                    self._surveyed = time.monotonic()
                    prompts.new_data.clear()
                    if not self._survey(finishing=finishing) and finishing:
                        return
                time.sleep(_POLL_SECONDS)

    def _take_result(self) -> None:
        if not self._training:
            return
        domain, tolerance = self._training
        try:
            if not (result := self._trainer.poll()):
                return
            conclude(self._archive, domain, tolerance, result)
        except (JobFailed, FormatError) as error:
            log.warning("%s: %s", domain, error)
            progress = read_progress(self._archive).get(domain, Progress())
            write_progress(self._archive, domain, after_failure(progress, str(error), time.time()))
        self._training, self._surveyed = None, -math.inf

    def _survey(self, *, finishing: bool) -> bool:
        """Start a training if one is due, and say whether any is due or running."""
        past = defaultdict(Progress, read_progress(self._archive))
        due = {}
        for domain, seen in self._observe(past).items():
            if finishing and not self._owed(domain, past[domain], seen):
                continue
            if phase(past[domain], seen) is Phase.DUE:
                due[domain] = seen
        if due and not self._training:
            domain = min(due, key=lambda name: past[name].ended)
            tolerance = due[domain].tolerance
            assert tolerance
            log.info("%s: training on %d stored rows", domain, due[domain].rows)
            self._trainer.ask(Request(domain=domain, effort=effort(past[domain], due[domain])))
            self._training = (domain, tolerance)
            self._watches[domain].at_training = self._watches[domain].latest
        return bool(due)

    def _owed(self, domain: str, progress: Progress, seen: Observation) -> bool:
        """Whether a domain gets one last round, so that the next run has a model."""
        self._finish_began = min(self._finish_began, seen.now)
        if progress.failures or progress.ended >= self._finish_began:
            return False
        hopeful = progress.setbacks < _LAST_ROUND_SETBACKS and not self._archive.model_in_use(
            domain
        )
        return progress.tolerance != seen.tolerance or hopeful

    def _observe(self, past: dict[str, Progress]) -> dict[str, Observation]:
        with self._archive.catalog.reading() as catalog:
            domains, reports = catalog.domains(), defaultdict(Stats, catalog.stats())
            rows = {name: catalog.arrivals(name, 0)[0] for name in domains}
            misses = {name: catalog.arrivals(name, past[name].through)[1] for name in domains}
        observations = {}
        for name, domain in domains.items():
            stats = reports[name]
            watch = self._watches.setdefault(name, _Watch(stats, stats))
            watch.update(stats)
            if len(stats.withdrawn) != watch.withdrawals:
                self._withdraw(name, stats.withdrawn)
                watch.withdrawals = len(stats.withdrawn)
            self._relay(name)
            observations[name] = Observation(
                domain.tolerance,
                rows[name],
                misses[name],
                stats.seconds_per_row,
                watch.miss_share,
                stats.audits - watch.at_training.audits,
                stats.violations - watch.at_training.violations,
                time.time(),
            )
        return observations

    def _relay(self, domain: str) -> None:
        """Pass the store's publication on to the broker, whoever made it."""
        if control := self._control:
            with suppress(FormatError):
                if news := self._archive.directory.latest(domain, control.announced(domain)):
                    control.announce(news)

    def _withdraw(self, domain: str, failed: list[int]) -> None:
        """A model that failed its audits on one rank is taken from all, and from later runs."""
        model = self._archive.model_in_use(domain)
        if model and model.card["version"] in failed:
            log.warning("%s: model %d failed its audits", domain, model.card["version"])
            self._archive.publish(domain, None)
