"""What a rank learns from its own misses and audits, without waiting for a trainer."""

import os
import threading
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ams.arrays import Array
from ams.link.channel import Offer
from ams.uq.threshold import Checked, ThresholdController

# The controller's arithmetic takes longer than a small call. So comparisons wait until an audit
# violates, or there are this many misses or this many batches.
_MISSES_PER_UPDATE, _BATCHES_PER_UPDATE = 32, 64

_shared: dict[str, tuple[Hashable, "Adaptation"]] = {}  # by domain


class Comparison(NamedTuple):
    """A batch's predictions against the physics. Rows below `threshold` were drawn at `rate`."""

    # [rows, 2]: the score, which is infinite if no threshold would accept the row; 1 if it violated
    rows: Array
    threshold: float
    rate: float


class Adaptation:
    """The steered threshold and the latest exact rows. Both carry over from model to model."""

    def __init__(self, risk: float) -> None:
        self._lock, self._controller = threading.Lock(), ThresholdController(risk)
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
    scores, violated = np.concatenate(compared).T
    sizes = list(map(len, compared))
    drawn = scores < np.repeat(np.array(thresholds, np.float32), sizes)
    weights, usable = 1 / np.where(drawn, np.repeat(rates, sizes), 1), np.isfinite(scores)
    return Checked(scores[usable], violated[usable], weights[usable])


# A thread of the parent may have held a lock.
os.register_at_fork(after_in_child=_shared.clear)
