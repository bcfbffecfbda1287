"""Which model an executor uses: the published one, or the one that it was given."""

import logging
import threading

from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.errors import InputError
from ams.executor.adaptation import Adaptation
from ams.executor.history import AuditHistory, join_history
from ams.executor.layout import LayoutTransform
from ams.executor.pipeline import EvalContext
from ams.executor.serving import Audits, OwnModel, Serving, objection
from ams.executor.terms import Terms
from ams.link.channel import Offer
from ams.link.outbox import Sender
from ams.mpi.team import Team
from ams.settings import Mode, Settings

log = logging.getLogger(__name__)


class ModelChoice:
    """`tolerance` is the stated one, or else that of a given model which is calibrated."""

    def __init__(self, terms: Terms, settings: Settings, sender: Sender) -> None:
        self._terms, self._settings, self._sender = terms, settings, sender
        self.given = terms.load_model() if settings.mode in (Mode.LEARN, Mode.FROZEN) else None
        self.tolerance = terms.tolerance
        if isinstance(self.given, Offer) and not terms.tolerance and terms.threshold is None:
            self.tolerance = self.given.model.tolerance

    def start_afresh(self) -> None:
        """Make what a forked process must not share with its parent. It must precede any use."""
        self._lock = threading.Lock()
        self._current: tuple[Offer | None, Serving | None] = (None, None)
        self._agreed: Serving | None = None
        settings, domain = self._settings, self._terms.domain
        seed = f"{settings.rank} {domain}"
        # A tolerance is needed for audits. Without one, the history stays empty.
        risk, frozen = self.tolerance.risk if self.tolerance else 1, settings.mode is Mode.FROZEN
        new = AuditHistory(risk, settings.ranks, seed if frozen else None)
        self._history, self.leave_history = join_history(
            self, domain, (settings, self.tolerance), new, frozen=frozen
        )

    def check(self, layout: LayoutTransform, schema: Schema) -> None:
        """The given model must fit the fields. A torch model learns of them only here."""
        given = self.given
        try:
            if isinstance(given, Offer) and (difference := schema.difference(given.model.schema)):
                raise InputError(difference)
            untried = isinstance(given, OwnModel) and self._sender.origin is None and given
            if untried and not untried.backend.warm_up(layout.fields.inputs, schema):
                self.given = None
        except InputError as error:
            name = self._terms.model_name
            raise InputError(f"the fields do not fit the model {name}: {error}") from None

    def swap(self, offer: Offer | None) -> Serving | None:
        """The model for a call. The link's thread has loaded `offer`, so nothing waits here."""
        seen, serving = self._current
        if offer is not seen or (serving is None and self.given):
            with self._lock:
                serving = self._choose(offer, self._current[1])
                self._current = (offer, serving)
        return None if serving and serving.offer.withdrawn else serving

    def agree(self, team: Team, call: EvalContext) -> Serving | None:
        """A model goes into use once every rank has it, and out of use once any has dropped it."""
        withdrawn = bool(self._agreed and self._agreed.offer.withdrawn)
        ours, layout = call.serving, call.layout
        fields = [layout.place.fetch(call.workspace, field[:0]) for field in layout.fields.all]
        ready, withdrawn = team.begin(fields, ours.offer.sequence if ours else -1, withdrawn)
        if len(ready) == 1:
            self._agreed = ours
        elif withdrawn or -1 in ready:
            self._agreed = None
        return self._agreed

    def _choose(self, published: Offer | None, old: Serving | None) -> Serving | None:
        origin, raw = self._sender.origin, self._terms.threshold
        assert origin
        # A given model yields only to models that are calibrated for a stated tolerance.
        wanted = origin.tolerance or (raw is not None and self._terms.model is None)
        if published and wanted:
            problem = objection(published, origin.schema, origin.tolerance)
            if not problem:
                log.info("%s: using model %d", origin.domain, published.version)
                return self._serve(published, None if origin.tolerance else raw)
            log.info("%s: not using model %d: %s", origin.domain, published.version, problem)
        if old and old.offer is self.given:
            return old
        return self._serve(self.given, raw) if self.given else None

    def _serve(self, offer: Offer | OwnModel, raw: float | None) -> Serving:
        """`raw` is the user's threshold. Without it the model's own is used, and steered."""
        origin, threshold, adaptation, audits = self._sender.origin, raw, None, None
        assert origin
        if isinstance(offer, Offer) and raw is None:
            threshold = offer.model.threshold
            if origin.tolerance and offer.model.estimates_error:
                adaptation = self._adaptation(offer, origin.tolerance)
                adaptation.begin_model(offer)
        assert threshold is not None
        if origin.tolerance:
            history = self._history
            auditor = history.record(offer.identity).auditor
            offer.withdrawn |= auditor.withdrawn
            tolerance = origin.tolerance
            if isinstance(offer, Offer):
                tolerance = offer.model.exact_for_classes(tolerance)
            audits = Audits(tolerance, auditor, history.seeds, history.lock)
        ensemble = offer.model.ensemble if isinstance(offer, Offer) else None
        remembers = bool(adaptation and ensemble and ensemble.neighbours)
        correct = self._terms.correct
        return Serving(origin.domain, offer, threshold, audits, correct, adaptation, remembers)

    def _adaptation(self, offer: Offer, tolerance: Tolerance) -> Adaptation:
        if offer is self.given:
            return self._history.record(offer.identity).adaptation
        terms = self._settings, offer.model.schema, tolerance
        return Adaptation.shared(self._terms.domain, terms, tolerance.risk)
