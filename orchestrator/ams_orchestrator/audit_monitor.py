"""Pools the ranks' audits, and tightens, rolls back or withdraws a model on all of them."""

import logging
import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from ams.core.binding import Cusum
from ams.data.stats import Stats
from ams.errors import FormatError
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.catalog import EntryType
from ams.store.writer import StoreWriter

log = logging.getLogger("ams.orchestrator")

# A model that fails within this number / risk audits was poor from the start, and is rolled back. A
# later failure means that the inputs or the physics changed, and an older model would fail too.
_EARLY_FAILURE_AUDITS = 3
_TIGHTENING = math.log(2)  # a built-in model's score is the log of the error to expect
_MAX_TIGHTENINGS = 4  # each halves the accepted error


class Remedy(Enum):
    """The responses to a model that fails its audits."""

    TIGHTEN = auto()
    ROLL_BACK = auto()
    WITHDRAW = auto()


def choose_remedy(model: Model, audits: int, *, mild: bool, risk: float) -> Remedy:
    """The response to a failed model. The failure is `mild` if no rank has withdrawn it."""
    card = model.card
    if mild and model.estimates_error and card.tightenings < _MAX_TIGHTENINGS:
        return Remedy.TIGHTEN
    if card.rolled_back or card.tightenings:
        return Remedy.WITHDRAW
    replaced = card.metadata.get("replaced")
    return (
        Remedy.ROLL_BACK if replaced and audits < _EARLY_FAILURE_AUDITS / risk else Remedy.WITHDRAW
    )


def is_widespread(ranks: list[Stats], sequence: int, risk: float) -> bool:
    """Whether a publication fails its audits on ranks that have at least half of a run's rows.

    Each rank enforces the risk by itself, so a failure on a few ranks is left to them.
    """
    rows = troubled = 0
    for stats in ranks:
        if counts := stats.checks.get(str(sequence)):
            audits, violations, failures = counts
            rows += stats.rows
            troubled += stats.rows * (failures > 0 or violations > risk * audits)
    return 2 * troubled >= rows > 0


@dataclass
class _PooledAudits:
    """The audits of one publication, summed over all ranks, with their change detector."""

    sequence: int
    detector: Cusum
    audits: int = 0
    violations: int = 0
    failures: int = 0


class AuditMonitor:
    """Tests the pooled audits of all ranks, which reveal a bad model sooner than one rank's do."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._pools: dict[str, _PooledAudits] = {}

    def review(self, domain: str, stats: Stats, risk: float) -> None:
        """Update a domain's test with `stats`, summed over the ranks, and act on an alarm."""
        sequence = self._store.directory.last_sequence(domain)
        audits, violations, failures = stats.checks.get(str(sequence), (0, 0, 0))
        pool = self._pools.get(domain)
        if not pool or pool.sequence != sequence:
            pool = self._pools[domain] = _PooledAudits(sequence, Cusum(risk))
        alarm = pool.detector.update(audits - pool.audits, violations - pool.violations)
        pool.audits, pool.violations = audits, violations
        failed, pool.failures = failures > pool.failures, failures
        if not (failed or alarm):
            return
        with self._store.catalog.reading() as catalog:
            runs = catalog.history.counts_by_run(domain).values()
        if not any(is_widespread(ranks, sequence, risk) for ranks in runs):
            pool.detector = Cusum(risk)
        elif model := self._store.model_in_use(domain):
            self._apply(domain, model, choose_remedy(model, audits, mild=not failures, risk=risk))

    def _apply(self, domain: str, model: Model, chosen: Remedy) -> None:
        version, replacement = model.card.version, None
        if chosen is Remedy.TIGHTEN:
            assert model.threshold is not None
            card = replace(model.card, tightenings=model.card.tightenings + 1)
            replacement = replace(model, threshold=model.threshold - _TIGHTENING, card=card)
        elif chosen is Remedy.ROLL_BACK:
            replacement = self._stored_model(domain, model.card.metadata["replaced"])
        outcome = "it is withdrawn"
        if replacement and chosen is Remedy.ROLL_BACK:
            replacement = replace(replacement, card=replace(replacement.card, rolled_back=True))
            outcome = f"model {replacement.card.version} is back in use"
        if chosen is Remedy.TIGHTEN:
            outcome = "its threshold is tightened"
        log.warning("%s: model %d failed its audits; %s", domain, version, outcome)
        self._store.publish_model(domain, replacement)

    def _stored_model(self, domain: str, version: int) -> Model | None:
        with self._store.catalog.reading() as catalog:
            entries = catalog.entries(domain, EntryType.MODELS, version - 1)
        try:
            return read_model(entries[0].path) if entries[0].version == version else None
        except FormatError:
            return None
