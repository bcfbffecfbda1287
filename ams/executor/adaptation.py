"""What a rank learns from its own misses and audits, without waiting for a trainer."""

import math
import os
import threading
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ams.arrays import Array
from ams.floats import quiet_floats
from ams.link.channel import Offer
from ams.uq.threshold import Checked, ThresholdController
from ams.uq.zones import ExclusionZones

# The controller's arithmetic takes longer than a small call. So comparisons wait until an audit
# violates, or there are this many misses or this many batches.
_MISSES_PER_UPDATE, _BATCHES_PER_UPDATE = 32, 64
_CONFIDENT = math.log(0.2)  # a score below this expects an error well within the tolerance

_shared: dict[str, tuple[Hashable, "Adaptation"]] = {}  # by domain


class Comparison(NamedTuple):
    """A batch's predictions against the physics. Rows below `threshold` were drawn at `rate`."""

    # [rows, 2]: the score, and the largest error in tolerances. The score is infinite in an
    # exclusion zone, and NaN for a row that is novel or not finite.
    rows: Array
    threshold: float
    rate: float


class Adaptation:
    """The threshold, the exclusion zones and the latest exact rows. All outlast a model."""

    def __init__(self, risk: float) -> None:
        self._lock, self._controller = threading.Lock(), ThresholdController(risk)
        self.zones = ExclusionZones()
        self._offer: Offer | None = None
        self._waiting: list[Comparison] = []
        self._waiting_misses, self._escalation = 0, 1.0
        self._exact: deque[tuple[Array, Array]] = deque()
        self._exact_rows = 0

    @classmethod
    def shared(cls, domain: str, terms: Hashable, risk: float) -> "Adaptation":
        """The process's own for a domain, which outlives executors while `terms` stay the same."""
        if domain not in _shared or _shared[domain][0] != terms:
            _shared[domain] = terms, cls(risk)
        return _shared[domain][1]

    @property
    def threshold(self) -> float:
        return self._controller.threshold

    def begin_model(self, offer: Offer) -> None:
        """Start from the model's calibration, and give it the exact rows to correct itself by."""
        model = offer.model
        assert model.threshold is not None
        with self._lock:
            old, self._offer = self._offer, offer
            if old is offer:
                return
            if not old or old.sequence != offer.sequence:
                self._update()
                tightenings, ensemble = model.card.tightenings, bool(model.ensemble)
                self._controller.begin_model(model.threshold, tightenings, ensemble=ensemble)
                if model.counterexamples is not None:
                    with quiet_floats():
                        self.zones.adopt(model.inputs, model.counterexamples)
            if self._exact and model.ensemble and model.ensemble.neighbours:
                offer.backend.remember(*map(np.concatenate, zip(*self._exact, strict=True)))

    def remember(self, offer: Offer, inputs: Array, outputs: Array) -> None:
        """Keep rows that the physics computed, for this model and the next."""
        assert offer.model.ensemble
        wanted = offer.model.ensemble.neighbours
        inputs, outputs = inputs[-wanted:].copy(), outputs[-wanted:].copy()
        with self._lock:
            offer.backend.remember(inputs, outputs)
            self._exact.append((inputs, outputs))
            self._exact_rows += len(inputs)
            while self._exact_rows - len(self._exact[0][0]) >= wanted:
                self._exact_rows -= len(self._exact.popleft()[0])

    def note_audits(self, inputs: Array, accepted: int, rate: float) -> None:
        """Take the inputs of audits that were drawn at `rate` from so many `accepted` rows."""
        with self._lock:
            self.zones.note_audits(inputs, accepted, rate)

    def update_zones(self, batch: Comparison, inputs: Array, *, mostly_compared: bool) -> None:
        """Show the zones a batch's audits and excluded rows.

        If the physics has computed most of the call, they also see the other rows that the model is
        confident of, and those in established zones are marked as excluded: a region that fails is
        no reason to keep the threshold tight elsewhere.
        """
        scores, errors = batch.rows.T
        threshold = max(batch.threshold, _CONFIDENT) if mostly_compared else batch.threshold
        with self._lock, quiet_floats():
            assert self._offer
            excluded = scores == np.inf
            rows = np.flatnonzero(excluded | (scores < np.float32(threshold)))
            columns = self._offer.model.inputs
            explained = self.zones.update(columns, inputs[rows], errors[rows], excluded[rows])
        if mostly_compared:
            scores[rows[explained]] = np.inf

    def observe(self, batch: Comparison, misses: int, escalation: float, *, urgent: bool) -> None:
        """Take a batch with so many misses. `escalation` is the auditor's."""
        with self._lock:
            self._waiting.append(batch)
            self._waiting_misses += misses
            self._escalation = escalation
            due = self._waiting_misses >= _MISSES_PER_UPDATE
            if urgent or due or len(self._waiting) >= _BATCHES_PER_UPDATE:
                self._update()

    def tighten(self) -> None:
        """The audits have raised an alarm."""
        with self._lock:
            self._update()
            self._controller.tighten()

    def _update(self) -> None:
        if self._waiting:
            self._controller.update(checked_rows(self._waiting), self._escalation)
        self._waiting, self._waiting_misses = [], 0


def checked_rows(batches: list[Comparison]) -> Checked:
    """Join batches, less the rows that no threshold would accept."""
    compared, thresholds, rates = zip(*batches, strict=True)
    scores, errors = np.concatenate(compared).T
    sizes, usable = list(map(len, compared)), np.isfinite(scores)
    limits = np.repeat(np.array(thresholds, np.float32), sizes)[usable]
    weights = 1 / np.where(scores[usable] < limits, np.repeat(rates, sizes)[usable], 1)
    return Checked(scores[usable], errors[usable] > 1, weights)


# A thread of the parent may have held a lock.
os.register_at_fork(after_in_child=_shared.clear)
