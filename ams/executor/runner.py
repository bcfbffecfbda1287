"""The state that an executor keeps from call to call."""

import logging
import os
import threading
import time
import weakref
import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ams.domain.schema import Schema
from ams.domain.stats import Stats
from ams.errors import InputError
from ams.executor.actions import DefaultPolicy, help_team
from ams.executor.audit import Auditor
from ams.executor.counting import count_call
from ams.executor.layout import LayoutTransform
from ams.executor.pipeline import EvalContext, Physics, Policy
from ams.executor.serving import Audits, OwnModel, Serving, objection
from ams.executor.terms import Terms, in_domain
from ams.inference.backend import chosen_kernel
from ams.link.channel import Channel, Offer
from ams.link.link import Link
from ams.link.outbox import Sender
from ams.logs import configure_logging
from ams.memory.log import open_memory_log
from ams.memory.workspace import Workspace
from ams.mpi.team import Team
from ams.settings import Mode, Settings, stated_tolerance
from ams.transport.messages import Origin

log = logging.getLogger(__name__)

_runners: "weakref.WeakSet[Runner]" = weakref.WeakSet()


class Runner:
    """Runs the calls of one domain, for `Executor` and for the decorator."""

    def __init__(
        self,
        terms: Terms,
        settings: Settings,
        policy: Policy | None = None,
        team: Team | None = None,
    ) -> None:
        configure_logging()
        chosen_kernel()
        terms = replace(terms, tolerance=stated_tolerance(terms.domain) or terms.tolerance)
        self._terms, self._settings = terms, settings
        self.domain, self.team = terms.domain, team
        policy = policy or DefaultPolicy()
        self._without_model = policy.make_pipeline(with_model=False)
        self._with_model = policy.make_pipeline(with_model=True)
        self._given = terms.load_model() if settings.mode in (Mode.LEARN, Mode.FROZEN) else None
        self._tolerance = terms.tolerance
        if isinstance(self._given, Offer) and not terms.tolerance and terms.threshold is None:
            self._tolerance = self._given.model.tolerance

        self._sender = Sender(terms.domain)
        self._link: Link | None = None
        self._channel = Channel(terms.domain)
        if (settings.store or settings.broker) and settings.mode is not Mode.OFF:
            self._link, self._channel = Link.attach(settings, self._sender)
            self._abandon = weakref.finalize(self, self._link.abandoned.put, self._sender)
            self._abandon.atexit = False
        self._collecting = bool(self._link) and terms.store_data and settings.mode != Mode.FROZEN
        self._signature: object = None
        self._compared: tuple[Schema | None, bool] = (None, False)
        self._closed = False
        self._memory_log = open_memory_log()
        self._idle: list[Workspace] = []
        weakref.finalize(self, _release, self._idle)  # at exit too
        self._start_afresh()
        _runners.add(self)

    def _start_afresh(self) -> None:
        """Make what a forked process must not share with its parent."""
        self._lock = threading.Lock()
        self._idle.clear()
        self._current: tuple[Offer | None, Serving | None] = (None, None)
        self._agreed: Serving | None = None
        self._sender.stats = Stats()
        seed = [zlib.crc32(self._terms.domain.encode()), self._settings.rank]
        self._random = np.random.default_rng(seed if self._settings.mode is Mode.FROZEN else None)

    @property
    def stored_schema(self) -> Schema | None:
        """The domain's fields as the store knows them."""
        return self._channel.schema

    def run(
        self,
        physics: Physics,
        layout: LayoutTransform,
        context: str = "",
        already_spent: float | None = None,
    ) -> None:
        """One call. With `already_spent`, the physics has run and only hands over its result."""
        began = time.perf_counter() - (already_spent or 0)
        if self._closed:
            raise InputError(f"{self._terms.domain}: the executor is closed")
        if layout.signature() != self._signature:
            self._bind(layout, context)
        if not (layout.rows or self.team):
            return
        if self._link:
            self._link.keep_running()

        bypassed = self._is_foreign()
        serving = self._swap_model() if already_spent is None and not bypassed else None
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.domain, self._memory_log)
        workspace.begin(layout.rows)
        collecting = self._collecting and not bypassed
        now = time.time_ns()
        call = EvalContext(physics, layout, workspace, serving, collecting, now, self.team)
        try:
            if self.team:
                call.serving = serving = self._agree(self.team, call)
            if layout.rows:
                (self._with_model if serving else self._without_model).run(call)
            help_team(call)
        finally:
            self._idle.append(workspace)

        if self._link:
            for rows in call.collected:
                self._link.outbox.add(self._sender, rows)
        call.physics_seconds += already_spent or 0
        with self._lock:
            count_call(self._sender.stats, call, time.perf_counter() - began, bypassed=bypassed)
        if call.failed and self._link:
            self._link.hurry()

    def count_bypass(self, rows: int, seconds: float) -> None:
        """Count a call that went straight to the physics."""
        call = Stats(1, rows, physics_rows=rows, bypassed=rows)
        call.physics_seconds = call.total_seconds = seconds
        if self._link:
            self._link.keep_running()
        with self._lock:
            self._sender.stats.merge(call)

    def stats(self) -> Stats:
        copy = Stats()
        with self._lock:
            copy.merge(self._sender.stats)
        return copy

    def close(self) -> None:
        with self._lock:
            closed, self._closed = self._closed, True
        _release(self._idle)
        if self.team and not closed:
            self.team.close()
        if self._link and not closed:
            self._abandon.detach()
            self._link.detach(self._sender)

    def _bind(self, layout: LayoutTransform, context: str) -> None:
        """Fix the domain's fields at the first call, and hold later calls to them."""
        domain, settings = self._terms.domain, self._settings
        with self._lock:
            try:
                schema = layout.schema(context)
                self._check_fields(schema)
                tolerance = self._tolerance and self._tolerance.by_column(schema)
                if self._sender.origin is None:
                    self._warm_up(layout, schema)
            except InputError as error:
                raise in_domain(domain, error) from None
            if self._sender.origin is None:
                self._sender.origin = Origin(domain, schema, tolerance, settings.run)
            self._signature = layout.signature()

    def _warm_up(self, layout: LayoutTransform, schema: Schema) -> None:
        """Only the first call can tell a user's torch model what rows it is to take."""
        try:
            given = self._given
            if isinstance(given, OwnModel) and not given.backend.warm_up(
                layout.fields.inputs, schema
            ):
                self._given = None
        except InputError as error:
            raise self._misfit(str(error)) from None

    def _misfit(self, reason: str) -> InputError:
        return InputError(f"the fields do not fit the model {self._terms.model_name}: {reason}")

    def _check_fields(self, schema: Schema) -> None:
        given = self._given
        if isinstance(given, Offer) and (difference := schema.difference(given.model.schema)):
            raise self._misfit(difference)
        if origin := self._sender.origin:
            if difference := schema.difference(origin.schema):
                raise InputError(
                    f"{difference} as in the first call; use another domain name for other fields"
                )
        elif (stored := self._channel.schema) and (difference := schema.difference(stored)):
            raise InputError(
                f"{difference} as in the store; use another domain name or another "
                "store, or delete the domain with `ams store remove --domain NAME --all`"
            )

    def _is_foreign(self) -> bool:
        """Whether the store has given the domain to another routine, in this run or before."""
        stored, origin = self._channel.schema, self._sender.origin
        if stored and origin and stored is not self._compared[0]:
            foreign = bool(origin.schema.difference(stored)) or not stored.same_context(
                origin.schema
            )
            if foreign and not self._compared[1]:
                log.warning(
                    "%s: the store knows this domain with other arguments, so the physics answers; "
                    "use another domain name or store to learn it with these",
                    origin.domain,
                )
            self._compared = (stored, foreign)
        return self._compared[1]

    def _swap_model(self) -> Serving | None:
        """The model for this call. The link's thread has loaded it, so nothing waits here."""
        offer = self._channel.offer
        seen, serving = self._current
        if offer is not seen or (serving is None and self._given):
            with self._lock:
                serving = self._choose(offer, self._current[1])
                self._current = (offer, serving)
        return None if serving and serving.offer.withdrawn else serving

    def _agree(self, team: Team, call: EvalContext) -> Serving | None:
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
                return self._serve(
                    published, published.model.threshold if origin.tolerance else raw
                )
            log.info("%s: not using model %d: %s", origin.domain, published.version, problem)
        if old and old.offer is self._given:
            return old
        given = self._given
        if isinstance(given, Offer) and raw is None:
            raw = given.model.threshold
        return self._serve(given, raw) if given else None

    def _serve(self, offer: Offer | OwnModel, threshold: float | None) -> Serving:
        origin = self._sender.origin
        assert origin and threshold is not None
        audits = None
        if origin.tolerance:
            auditor = Auditor(origin.tolerance.risk, self._settings.ranks, self._sender.stats)
            audits = Audits(origin.tolerance, auditor, self._random)
        return Serving(origin.domain, offer, threshold, audits)


def _release(workspaces: list[Workspace]) -> None:
    with suppress(IndexError):  # another thread may take the last one
        while True:
            workspaces.pop().release_all()


def _after_fork() -> None:
    for runner in _runners:
        runner._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
