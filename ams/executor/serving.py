"""Which model answers an executor's calls."""

import logging
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING

import numpy as np

from ams.arrays import Array, Values
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.executor.adaptation import Adaptation
from ams.executor.audit import Auditor
from ams.executor.place import Place
from ams.inference.backend import Backend
from ams.link.channel import Offer

if TYPE_CHECKING:
    from ams.tensors.own import OwnBackend

log = logging.getLogger(__name__)

Correction = Callable[[list[Values], list[Values]], object]


@dataclass(eq=False)
class OwnModel:
    """A user's torch model. It serves as an `Offer` does, but says nothing of itself."""

    backend: "OwnBackend"
    version: int = 0
    sequence: int = 0
    withdrawn: bool = False
    identity: Hashable = None


@dataclass
class Audits:
    """What judges a model. `lock` guards the auditor."""

    tolerance: Tolerance
    auditor: Auditor
    seeds: Random
    lock: threading.Lock

    @cached_property
    def bounds(self) -> bytes:
        """The tolerance, as a fused call takes it."""
        return np.array([self.tolerance.rtol, self.tolerance.atol]).tobytes()

    @cached_property
    def random(self) -> "np.random.Generator":
        """For the pipeline. A fused call draws from a seed, and is spared the import."""
        return np.random.default_rng(self.seeds.getrandbits(64))


@dataclass(frozen=True)
class Serving:
    """A model in use. Without a tolerance there are no audits.

    With an `adaptation`, that sets the threshold, and `fixed_threshold` is not used.
    """

    domain: str
    offer: Offer | OwnModel
    fixed_threshold: float
    audits: Audits | None
    correct: Correction | None = None
    adaptation: Adaptation | None = None
    remembers: bool = False  # rows from the physics correct its later answers
    # Not with the offer, which the link's thread may be the last to hold: freeing a tensor
    # there while Python exits aborts the process.
    _backends: dict[Place, Backend] = field(default_factory=dict)

    @property
    def threshold(self) -> float:
        return self.adaptation.threshold if self.adaptation else self.fixed_threshold

    @property
    def boxes(self) -> Array | None:
        """Those of the exclusion zones, if there are any."""
        return self.adaptation.zones.boxes if self.adaptation else None

    def remember(self, inputs: Array, outputs: Array) -> None:
        """Give a model that `remembers` the `[rows, columns]` that the physics has computed."""
        assert self.adaptation and isinstance(self.offer, Offer)
        self.adaptation.remember(self.offer, inputs, outputs)

    def backend_at(self, place: Place) -> Backend:
        if isinstance(self.offer, OwnModel):
            return self.offer.backend
        if place not in self._backends:
            self._backends[place] = place.backend(self.offer)
        return self._backends[place]

    def withdraw(self, audits: int, violations: int) -> None:
        """Stop every executor of the process from using this model."""
        assert self.audits
        self.audits.auditor.withdrawn = True
        if not self.offer.withdrawn:
            self.offer.withdrawn = True
            log.warning(
                "%s: model %d failed its audits (%d of the last %d violated) and is withdrawn",
                *(self.domain, self.offer.version, violations, audits),
            )


def objection(offer: Offer, schema: Schema, wanted: Tolerance | None) -> str | None:
    """Why a published model must not answer these calls, if there is a reason."""
    model = offer.model
    if difference := schema.difference(model.schema):
        return f"it was made for other fields: here {difference}"
    if not schema.same_context(model.schema):
        return "it was made with other arguments"
    if wanted and (model.threshold is None or not model.tolerance):
        return "it is not calibrated"
    if wanted and model.tolerance and not model.tolerance.covers(wanted):
        return "it was calibrated for a looser tolerance"
    return None
