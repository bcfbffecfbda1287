"""Hands the calls of one domain to the core, for `Executor` and for the decorator."""

import json
import math
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ams.core import binding
from ams.data.schema import Schema
from ams.data.stats import Stats
from ams.errors import InputError
from ams.executor import call_ops, process
from ams.executor.actions import DefaultPolicy
from ams.executor.array_ops import HOST
from ams.executor.backends import Backends
from ams.executor.callback import Physics
from ams.executor.config import ExecutorConfig, in_domain
from ams.executor.given_model import load_given_model
from ams.executor.layout import LayoutTransform
from ams.executor.pipeline import EvalContext, Policy
from ams.floats import quiet_floats
from ams.memory.log import open_memory_log
from ams.memory.workspace import Workspace
from ams.mpi.load_balancer import LoadBalancer
from ams.settings import Mode, Settings

_runners: "weakref.WeakSet[Runner]" = weakref.WeakSet()


class Runner:
    """Owns an executor of the core, and the Python objects that its calls need.

    The core takes every call through the same steps. `core.execute` does so with its own array
    operations, for plain float arrays. `run` does so with those of call_ops.py, for all others.
    """

    def __init__(
        self,
        config: ExecutorConfig,
        settings: Settings,
        policy: Policy | None = None,
        balancer: LoadBalancer | None = None,
    ) -> None:
        self._config, self.domain, self.balancer = config, config.domain, balancer
        # Calls may be skipped only where the user has left it to AMS how rows are answered, and no
        # other rank waits for this one.
        self._may_skip = not (policy or balancer)
        self._idle: list[Workspace] = []
        self._earlier = Stats()  # from before `follow_environment`
        self._open(settings)
        policy = policy or DefaultPolicy()
        self._without_model = policy.make_pipeline(with_model=False)
        self._with_model = policy.make_pipeline(with_model=True)
        _runners.add(self)

    def _open(self, settings: Settings) -> None:
        process.prepare(settings)
        config, uses_model = self._config, settings.mode in (Mode.LEARN, Mode.FROZEN)
        given, own = load_given_model(config, settings.kernel) if uses_model else (None, None)
        reference, self._memory_log = settings.kernel == "numpy", open_memory_log()
        self._settings, self._backends = settings, Backends(own, reference=reference)
        native = self._may_skip and not (own or reference or config.correct or self._memory_log)
        self._signature: object = None  # of the last call whose fields were checked
        self._agreed: binding.ActiveModel | None = None  # the model that all balanced ranks use
        self.core = binding.Executor(
            config.domain,
            settings.for_core(),
            json.dumps(asdict(config.tolerance)) if config.tolerance else None,
            math.nan if config.threshold is None else config.threshold,
            given,
            None if config.model is None else config.model_name,
            config.store_data,
            config.smooth,
            self._may_skip,
            native,
        )
        weakref.finalize(self, _release, self.core, self._idle)  # at exit too

    def follow_environment(self, before: Settings, after: Settings) -> None:
        """Deliver the rows and go on with new settings, if the old ones were the environment's."""
        placement: dict[str, Any] = {"rank": self._settings.rank, "ranks": self._settings.ranks}
        if self.core.closed or self._settings != replace(before, **placement):
            return
        old = self.core
        self._open(replace(after, **placement))
        old.close()
        self._earlier.merge(Stats.from_json(json.loads(old.counters())))

    @contextmanager
    def hold(self, *, smooth: bool = False) -> Iterator[None]:
        """Keep one model and one threshold. With `smooth`, calls are smooth meanwhile."""
        core = self.core
        core.hold(smooth)
        try:
            yield
        finally:
            core.release_hold()

    @property
    def stored_schema(self) -> Schema | None:
        """The domain's fields as the store knows them."""
        text = self.core.stored_schema()
        return Schema.from_json(json.loads(text)) if text else None

    def run(
        self,
        physics: Physics,
        layout: LayoutTransform,
        context: str = "",
        physics_ns: int | None = None,
        began: int | None = None,
    ) -> None:
        """One call of any fields.

        Args:
            physics: Computes rows in place.
            layout: The caller's fields.
            context: A digest of a wrapped function's other arguments.
            physics_ns: If the physics has run already and only hands over its result, its time.
            began: When the call began, by `time.perf_counter_ns`.
        """
        began = began or time.perf_counter_ns() - (physics_ns or 0)
        if self.core.closed:
            raise InputError(f"{self.domain}: the executor is closed")
        if layout.signature() != self._signature:
            self._bind(layout, context)
        if not (layout.rows or self.balancer):
            return
        fields, ordinary = layout.fields, physics_ns is None and not layout.adapters
        if ordinary and self.core.execute(physics, fields.ins, fields.inouts, fields.outs, began):
            layout.write_back(fields.outputs)
        else:
            self._run_pipeline(physics, layout, physics_ns, began)

    def _run_pipeline(
        self, physics: Physics, layout: LayoutTransform, physics_ns: int | None, began: int
    ) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.domain, self._memory_log)
        workspace.begin(layout.rows)
        hook, balancer, failed = self._config.correct, self.balancer, True
        call = EvalContext(
            physics, layout, workspace, self._backends, hook, balancer, time.time_ns()
        )
        flags = physics_ns is not None, layout.ops is not HOST, bool(hook), bool(balancer)
        call.begin(self.core, call_ops, layout.rows, began, *flags)
        try:
            if call.smooth and (layout.ops is not HOST or self._backends.own):
                raise InputError(
                    f"{self.domain}: smooth answers need arrays on the host and a native model"
                )
            if balancer:
                call.serving = self._agree_on_model(balancer, call)
            if layout.rows:
                (self._with_model if call.serving else self._without_model).run(call)
            if balancer:
                call_ops.help_other_ranks(call)
            _store_collected(call)
            call.physics_ns, failed = call.physics_ns + (physics_ns or 0), False
        finally:
            call.end(failed)
            self._idle.append(workspace)
            if self.core.closed:  # during the call, by the physics or by another thread
                _release(self.core, self._idle)

    def _agree_on_model(
        self, balancer: LoadBalancer, call: EvalContext
    ) -> binding.ActiveModel | None:
        """A model goes into use once every rank has it, and out of use once any has dropped it."""
        withdrawn = bool(self._agreed and self._agreed.withdrawn)
        ours, layout = call.serving, call.layout
        fields = [layout.ops.fetch(call.workspace, field[:0]) for field in layout.fields.all]
        ready, withdrawn = balancer.begin(fields, ours.sequence if ours else -1, withdrawn)
        if len(ready) == 1:
            self._agreed = ours
        elif withdrawn or -1 in ready:
            self._agreed = None
        return self._agreed

    def stats(self) -> Stats:
        """What has happened to the executor's rows, in this process."""
        stats = Stats.from_json(json.loads(self.core.counters()))
        if self._earlier.calls:
            stats.merge(self._earlier)
        return stats

    def close(self) -> None:
        """Deliver the rows, and refuse further calls."""
        if self.balancer and not self.core.closed:
            self.balancer.close()
        self.core.close()
        _release(self.core, self._idle)

    def _bind(self, layout: LayoutTransform, context: str) -> None:
        """Fix the domain's fields at the first call, and hold later calls to them."""
        try:
            schema = layout.schema(context)
            if self._signature is None and self._backends.own:
                self._try_own_model(layout, schema)
        except InputError as error:
            raise in_domain(self.domain, error) from None
        self.bind(replace(schema, compiled=process.embedded))
        self._signature = layout.signature()

    def bind(self, schema: Schema) -> None:
        """Tell the core the fields. `run` does so itself, but `core.execute` does not."""
        try:
            schema = schema.named(self._config.output_names)
        except InputError as error:
            raise in_domain(self.domain, error) from None
        self.core.bind(json.dumps(asdict(schema)))

    def _try_own_model(self, layout: LayoutTransform, schema: Schema) -> None:
        """A torch model says nothing of its fields, so only a trial shows whether they fit."""
        assert self._backends.own
        try:
            if not self._backends.own.warm_up(layout.fields.inputs, schema):
                self.core.drop_given_model()
        except InputError as error:
            name = self._config.model_name
            raise InputError(f"the fields do not fit the model {name}: {error}") from None


def follow_environment(before: Settings) -> None:
    """Have every runner take up the variables as they are now."""
    after = Settings.from_environment()
    for runner in list(_runners):
        runner.follow_environment(before, after)


def _store_collected(call: EvalContext) -> None:
    for rows in call.collected:
        with quiet_floats():
            inputs, outputs = (np.ascontiguousarray(x, float) for x in (rows.inputs, rows.outputs))
        singles = rows.inputs.dtype == np.float32, rows.outputs.dtype == np.float32
        call.store(inputs, outputs, rows.provenance.tobytes(), *singles)


def _release(core: binding.Executor, workspaces: list[Workspace]) -> None:
    """Give the buffers of all idle workspaces back to their allocators."""
    core.release_buffers()
    with suppress(IndexError):  # another thread may take the last one
        while True:
            workspaces.pop().release_all()


def _forget_workspaces() -> None:
    for runner in _runners:
        runner._idle.clear()  # their buffers are the parent's to give back


process.after_fork.append(_forget_workspaces)
