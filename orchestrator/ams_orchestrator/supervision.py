"""Pools the ranks' audits, and tightens, rolls back or withdraws a model on all of them."""

import logging
import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from ams.domain.evidence import Detector
from ams.domain.stats import Stats
from ams.errors import FormatError
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.archive import Archive
from ams.store.catalog import EntryType

log = logging.getLogger("ams.orchestrator")

# A model that fails within this many audits for each unit of 1 / risk was poor from the start.
# One that fails later has met a change, which an older model would not know of either.
_YOUNG = 3
_TIGHTENING = math.log(2)  # a built-in model's score is the log of the error to expect
_MAX_TIGHTENINGS = 4  # which leave a sixteenth of the error


class Remedy(Enum):
    TIGHTEN = auto()
    ROLL_BACK = auto()
    WITHDRAW = auto()


def remedy(model: Model, audits: int, *, mild: bool, risk: float) -> Remedy:
    """For a model that has failed. It is `mild` if no rank has had to withdraw it."""
    card = model.card
    if mild and model.estimates_error and card.tightenings < _MAX_TIGHTENINGS:
        return Remedy.TIGHTEN
    if card.rolled_back or card.tightenings:
        return Remedy.WITHDRAW
    replaced = card.metadata.get("replaced")
    return Remedy.ROLL_BACK if replaced and audits < _YOUNG / risk else Remedy.WITHDRAW


def is_widespread(ranks: list[Stats], sequence: int, risk: float) -> bool:
    """Whether a publication is in trouble on ranks that have at least half of a run's rows.

    Each rank keeps the promise by itself, so the trouble of a few is left to them.
    """
    rows = troubled = 0
    for stats in ranks:
        if counts := stats.checks.get(str(sequence)):
            audits, violations, failures = counts
            rows += stats.rows
            troubled += stats.rows * (failures > 0 or violations > risk * audits)
    return 2 * troubled >= rows > 0


@dataclass
class _Pool:
    sequence: int
    detector: Detector
    audits: int = 0
    violations: int = 0
    failures: int = 0


class Supervisor:
    """Many ranks together see in moments what each would take long to be sure of."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._pools: dict[str, _Pool] = {}

    def review(self, domain: str, stats: Stats, risk: float) -> None:
        """`stats` are summed over the ranks."""
        sequence = self._archive.directory.last_sequence(domain)
        audits, violations, failures = stats.checks.get(str(sequence), (0, 0, 0))
        pool = self._pools.get(domain)
        if not pool or pool.sequence != sequence:
            pool = self._pools[domain] = _Pool(sequence, Detector(risk, 1))
        alarm = pool.detector.weigh(audits - pool.audits, violations - pool.violations)
        pool.audits, pool.violations = audits, violations
        failed, pool.failures = failures > pool.failures, failures
        if not (failed or alarm is not None):
            return
        with self._archive.catalog.reading() as catalog:
            runs = catalog.history.counts_by_run(domain).values()
        if not any(is_widespread(ranks, sequence, risk) for ranks in runs):
            pool.detector = Detector(risk, 1)
        elif model := self._archive.model_in_use(domain):
            self._apply(domain, model, remedy(model, audits, mild=not failures, risk=risk))

    def _apply(self, domain: str, model: Model, chosen: Remedy) -> None:
        version, instead = model.card.version, None
        if chosen is Remedy.TIGHTEN:
            assert model.threshold is not None
            card = replace(model.card, tightenings=model.card.tightenings + 1)
            instead = replace(model, threshold=model.threshold - _TIGHTENING, card=card)
        elif chosen is Remedy.ROLL_BACK:
            instead = self._earlier(domain, model.card.metadata["replaced"])
        outcome = "it is withdrawn"
        if instead and chosen is Remedy.ROLL_BACK:
            instead = replace(instead, card=replace(instead.card, rolled_back=True))
            outcome = f"model {instead.card.version} is back in use"
        if chosen is Remedy.TIGHTEN:
            outcome = "its threshold is tightened"
        log.warning("%s: model %d failed its audits; %s", domain, version, outcome)
        self._archive.publish_model(domain, instead)

    def _earlier(self, domain: str, version: int) -> Model | None:
        with self._archive.catalog.reading() as catalog:
            entries = catalog.entries(domain, EntryType.MODELS, version - 1)
        try:
            return read_model(entries[0].path) if entries[0].version == version else None
        except FormatError:
            return None
