"""The state that an executor keeps from call to call."""

import atexit
import logging
import os
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ams.domain.schema import Schema
from ams.domain.stats import Stats
from ams.errors import InputError
from ams.executor.actions import DefaultPolicy, help_team
from ams.executor.choice import ModelChoice
from ams.executor.counting import Counter
from ams.executor.economy import Economy, network_seconds
from ams.executor.fused import Fusion
from ams.executor.layout import LayoutTransform
from ams.executor.pipeline import EvalContext, Outcome, Physics, Policy
from ams.executor.place import HOST
from ams.executor.terms import Terms, in_domain
from ams.inference.backend import chosen_kernel
from ams.link.channel import Channel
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
# By domain, an item for each call with a workspace. A list, since threads append to it atomically.
_calls_under_way: dict[str, list[None]] = {}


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
        native = chosen_kernel() != "numpy"
        terms = replace(terms, tolerance=stated_tolerance(terms.domain) or terms.tolerance)
        self._terms, self._settings = terms, settings
        self.domain, self.team = terms.domain, team
        # Only where the user has left it to AMS how rows are answered, and no rank waits for this.
        self._thrifty = settings.mode is Mode.LEARN and not (policy or team)
        self._memory_log = open_memory_log()
        self._fusable = native and not (policy or team or terms.correct or self._memory_log)
        self._fusion: Fusion | None = None
        policy = policy or DefaultPolicy()
        self._without_model = policy.make_pipeline(with_model=False)
        self._with_model = policy.make_pipeline(with_model=True)
        self._sender = Sender(terms.domain)
        self._choice = ModelChoice(terms, settings, self._sender)
        self._link: Link | None = None
        self._channel = Channel(terms.domain)
        if (settings.store or settings.broker) and settings.mode is not Mode.OFF:
            self._link, self._channel = Link.attach(settings, self._sender)
            self._abandon = weakref.finalize(self, self._link.abandoned.put, self._sender)
            self._abandon.atexit = False
        self._collecting = bool(self._link) and terms.store_data and settings.mode != Mode.FROZEN
        self._thrifty &= bool(self._choice.tolerance and (self._link or self._choice.given))
        self._signature: object = None
        self._compared: tuple[Schema | None, bool] = (None, False)
        self._closed = False
        self._idle: list[Workspace] = []
        weakref.finalize(self, _release, self._idle)  # at exit too
        self._start_afresh()
        _runners.add(self)

    def _start_afresh(self) -> None:
        """Make what a forked process must not share with its parent."""
        self._lock = threading.Lock()
        self._idle.clear()
        self._under_way = _calls_under_way.setdefault(self.domain, [])
        self.economy = Economy(partial(_network_seconds, self._sender))
        self._sender.stats = Stats()
        self._counter = Counter(self._sender.stats)
        self._choice.start_afresh()

    @property
    def stored_schema(self) -> Schema | None:
        """The domain's fields as the store knows them."""
        return self._channel.schema

    def run_fused(
        self, physics: Physics, ins: object, inouts: object, outs: object, began: float
    ) -> bool:
        """Make an ordinary call of known fields with a native model, or else return False."""
        fusion, economy = self._fusion, self.economy
        if not fusion or economy.owed > 0 or economy.cheap or economy.probing:
            return False
        serving = None if self._is_foreign() else self._choice.swap(self._channel.offer)
        if not serving or not isinstance(kernel := serving.offer.backend, fusion.kernel_type):
            return False
        if not (call := fusion.fuse(fusion.shapes, ins, inouts, outs)):
            return False
        if self._link:
            self._link.keep_running()
        workspace = self._take_workspace(call.rows)
        try:
            outcome = fusion.run(call, physics, serving, kernel, workspace, self._collecting)
        finally:
            self._put_back(workspace)
        self._conclude(outcome, began, self._thrifty)
        return True

    def run(
        self,
        physics: Physics,
        layout: LayoutTransform,
        context: str = "",
        already_spent: float | None = None,
        began: float | None = None,
    ) -> None:
        """One call. With `already_spent`, the physics has run and only hands over its result."""
        began = began or time.perf_counter() - (already_spent or 0)
        if self._closed:
            raise InputError(f"{self._terms.domain}: the executor is closed")
        if layout.signature() != self._signature:
            self._bind(layout, context)
        if not (layout.rows or self.team):
            return
        fields, ordinary = layout.fields, already_spent is None and not layout.guises
        if ordinary and self.run_fused(physics, fields.ins, fields.inouts, fields.outs, began):
            layout.write_back(fields.outputs)
            return
        if self._link:
            self._link.keep_running()

        economy, bypassed, serving = self.economy, self._is_foreign(), None
        aside = economy.owed > 0
        plain = bypassed or aside or economy.cheap
        if already_spent is None and not (plain or economy.probing):
            serving = self._choice.swap(self._channel.offer)
        workspace = self._take_workspace(layout.rows)
        call = EvalContext(
            layout.rows,
            serving,
            physics=physics,
            layout=layout,
            workspace=workspace,
            collecting=self._collecting and not plain,
            began=time.time_ns(),
            team=self.team,
        )
        try:
            if self.team:
                call.serving = serving = self._choice.agree(self.team, call)
            if layout.rows:
                (self._with_model if serving else self._without_model).run(call)
            help_team(call)
        finally:
            self._put_back(workspace)

        call.physics_seconds += already_spent or 0
        if aside:
            self.count_aside(layout.rows, call.physics_seconds)
        else:
            # A device's time is not the host's: its work may be queued.
            thrifty = self._thrifty and not bypassed and layout.place is HOST
            self._conclude(call, began, thrifty, "bypassed" if bypassed else "no_model")

    def _take_workspace(self, rows: int) -> Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.domain, self._memory_log)
        workspace.begin(rows)
        self._under_way.append(None)
        stats = self._sender.stats
        stats.concurrency = max(stats.concurrency, len(self._under_way))
        return workspace

    def _put_back(self, workspace: Workspace) -> None:
        del self._under_way[-1:]  # it is empty if the physics has forked
        self._idle.append(workspace)

    def _conclude(self, call: Outcome, began: float, thrifty: bool, reason: str = "") -> None:
        """Hand over what was collected, and count the call. `reason` is for having no model."""
        economy, rows = self.economy, call.rows
        ended = computed_at = time.perf_counter()
        if self._closed:  # during the call, by the physics or by another thread
            _release(self._idle)
            self._sender.stats.dropped += sum(map(len, call.collected))
        elif call.collected and self._link:
            for collected in call.collected:
                if economy.passed_over:
                    collected.provenance["probability"] /= 1 + economy.passed_over
                self._link.outbox.add(self._sender, collected)
            ended = time.perf_counter()
        with self._lock:
            self._counter.stats.collect_seconds += ended - computed_at
            if call.serving:
                computed = self._counter.count(call, began, ended)
            else:
                computed = rows
                reason = "too_cheap" if economy.cheap and reason == "no_model" else reason
                self._counter.count_plain(rows, ended - began, call.physics_seconds, reason)
            if thrifty and not self._closed:
                served = call.serving is not None
                economy.served(
                    rows, ended - began, computed, call.physics_seconds, with_model=served
                )
        if call.alarm and self._link:
            self._link.hurry()

    def count_aside(self, rows: int, seconds: float) -> None:
        """Count a call that the economy sent straight to the physics."""
        economy = self.economy
        with self._lock:
            economy.stood_aside(rows, seconds)
            reason = "too_cheap" if economy.cheap else "passed_over"
            self._counter.count_plain(rows, seconds, seconds, reason)

    def count_bypass(self, rows: int, seconds: float) -> None:
        """Count a call that went straight to the physics."""
        if self._link:
            self._link.keep_running()
        with self._lock:
            self._counter.count_plain(rows, seconds, seconds, "bypassed")

    def stats(self) -> Stats:
        copy = Stats()
        with self._lock:
            self._counter.settle()
            copy.merge(self._sender.stats)
        return copy

    def close(self) -> None:
        with self._lock:
            closed, self._closed, self.economy.owed = self._closed, True, 0
            self._fusion = None
            self._counter.settle()
        _release(self._idle)
        self._choice.leave_history()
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
                schema = layout.schema(context).named(self._terms.output_names)
                self._choice.check(layout, schema)
                self._check_fields(schema)
                tolerance = self._choice.tolerance and self._choice.tolerance.by_column(schema)
            except InputError as error:
                raise in_domain(domain, error) from None
            if self._sender.origin is None:
                self._sender.origin = Origin(domain, schema, tolerance, settings.run)
                self._fusion = Fusion(schema) if self._fusable else None
            self._signature = layout.signature()

    def _check_fields(self, schema: Schema) -> None:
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


def _network_seconds(sender: Sender) -> float:
    assert sender.origin
    return network_seconds(sender.origin.schema)


def _release(workspaces: list[Workspace]) -> None:
    with suppress(IndexError):  # another thread may take the last one
        while True:
            workspaces.pop().release_all()


def _settle_all() -> None:
    for runner in list(_runners):
        runner.stats()


def _after_fork() -> None:
    _calls_under_way.clear()
    for runner in _runners:
        runner._start_afresh()


atexit.register(_settle_all)  # before the links deliver, which have registered earlier
os.register_at_fork(after_in_child=_after_fork)
