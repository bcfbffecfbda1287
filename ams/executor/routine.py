"""Runs a function that returns its results as physics that writes them in place."""

import inspect
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ams.arrays import Values, dtype_name
from ams.data.schema import check_columns
from ams.data.stats import Stats
from ams.errors import InputError
from ams.executor import process
from ams.executor.arguments import Arguments, plain_fields, plain_pattern
from ams.executor.array_ops import HOST, ArrayOps
from ams.executor.config import ExecutorConfig, in_domain
from ams.executor.context import Context, attributes_read
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.output_spec import NotRebuildable, OutputSpec, on_grid
from ams.executor.runner import Runner
from ams.executor.subsets import SubsetFailed, SubsetGuard
from ams.executor.tracing import compile_seconds, holds_tracer
from ams.settings import Settings

_TRACED = "torch's autograd or JAX is tracing the call"

_opening = threading.Lock()


class _OutputsChanged(Exception):
    """The function's result does not fit the arrays that were made for it."""


class _WroteToArgument(Exception):
    """The function did something that a surrogate would not. It has been undone."""


class Routine:
    """A wrapped function. Its runner opens at the first call, when the environment is set."""

    def __init__(self, function: Callable[..., Any], config: ExecutorConfig, row_dims: int) -> None:
        try:
            signature = inspect.signature(function)
        except ValueError:  # compiled functions often have none
            signature = inspect.signature(lambda *args, **kwargs: None)
        self.__setstate__((function, config, row_dims, signature, attributes_read(function)))

    def __getstate__(self) -> tuple[Any, ...]:
        """A pickled copy is one that has never been called, and opens a runner of its own."""
        return self._function, self._config, self._row_dims, self._signature, self._watched

    def __setstate__(
        self,
        state: tuple[Callable[..., Any], ExecutorConfig, int, inspect.Signature, frozenset[str]],
    ) -> None:
        self._function, self._config, self._row_dims, self._signature, self._watched = state
        self._runner: Runner | None = None
        self._guard = SubsetGuard(self._config.domain)
        self._first: Context | None = None
        self._digest = ""
        self._bookkeeping: frozenset[str] | None = None  # attributes that the function changes
        self._impure = False  # whether the function writes into an argument
        self._pattern: tuple[bool, ...] = ()  # of a call that had no argument but its fields
        self._specs: dict[tuple[Any, ...], OutputSpec] = {}  # by `_spec_key`

    def stats(self) -> Stats:
        """What has happened to the function's rows, in this process."""
        return self._runner.stats() if self._runner else Stats()

    def call(self, args: Any, kwargs: Any) -> Any:
        """Answer one call of the function. Plain arguments like the last ones skip most checks."""
        began, runner, failure = time.perf_counter_ns(), self._runner, None
        if runner and runner.core.in_debt and self._row_dims == 1:
            for value in args:
                if type(value) is np.ndarray and value.ndim and len(value):
                    result = self._function(*args, **kwargs)
                    runner.core.count_direct_call(len(value), time.perf_counter_ns() - began, True)
                    return result
        if runner and self._pattern and not (kwargs or self._guard.needs_whole):
            # A second try would draw other audits and might miss the fault, so it is passed on.
            try:
                if (answer := self._answer_unchecked(runner, args, began)) is not None:
                    return answer
            except (SubsetFailed, _OutputsChanged, _WroteToArgument) as error:
                failure = type(error)
        return self._call_with_checks(args, kwargs, began, failure)

    def _call_with_checks(self, args: Any, kwargs: Any, began: int, failure: type | None) -> Any:
        """Check all arguments. `failure` is the error that the surrogate has met in this call."""
        arguments, guard = Arguments(self._signature, args, kwargs), self._guard
        as_given = partial(self._function, *args, **kwargs)
        if not arguments.arrays:
            guard.warn("no argument is an array of rows")
            return as_given()
        flat = self._row_dims == 1
        if arguments.traced:
            guard.warn(_TRACED)
            return self._bypass(arguments, as_given if flat else partial(self._traced, arguments))
        try:
            fields = arguments.fields(self._row_dims)
        except InputError as error:
            if not flat:
                raise in_domain(self._config.domain, error) from None
            guard.warn(str(error))
            return self._bypass(arguments, as_given)
        if arguments.names[0] != arguments.arrays[0]:  # so that no error blames a number
            self._lay_out(arguments.arrays, arguments.arrays_among(fields))
        inputs = self._lay_out(arguments.names, fields)
        context = Context(arguments.others, self._watched)
        ignored = self._bookkeeping or frozenset()
        if context.hides_rows(inputs.grid, ignored):
            guard.warn("values for each row come in something other than a plain array argument")
            return self._bypass(arguments, as_given, inputs.rows)
        runner = self._open(context)
        if changes := context.changes(self._first or context, ignored):
            guard.warn(
                f"{', '.join(changes)} changed since the first call (a number that varies must be "
                "an argument of its own)"
            )
        elif not guard.needs_whole:
            if flat and len(args) == len(fields) and not arguments.others:
                self._pattern = plain_pattern(args)
            try:
                return self._answer(runner, arguments, inputs, began, failure)
            except _WroteToArgument as error:
                self._impure = True
                guard.give_up(f"the function writes into {error} (ams.Executor takes inouts)")
        compute = as_given if flat else partial(self._on_flat_rows, arguments, inputs)
        return self._bypass(arguments, compute, inputs.rows)

    def _open(self, context: Context | None) -> Runner:
        if self._runner is None or (context and not self._first):
            with _opening:
                if context and not self._first:
                    self._digest, self._first = context.digest(), context
                self._runner = self._runner or Runner(self._config, Settings.from_environment())
        return self._runner

    def _bypass(self, arguments: Arguments, compute: Callable[[], Any], rows: int = 0) -> Any:
        """Give what `compute` returns, and count the rows as bypassed."""
        rows = rows or math.prod(getattr(arguments.given[0], "shape", [0])[: self._row_dims])
        runner, began = self._open(None), time.perf_counter_ns()
        result = compute()
        runner.core.count_direct_call(rows, time.perf_counter_ns() - began, False)
        return result

    def _answer_unchecked(self, runner: Runner, args: Any, began: int) -> Any:
        """Answer plain arguments like those of an earlier call with few checks, or return None."""
        ins = plain_fields(self._pattern, args)
        spec = ins and self._specs.get(_spec_key(ins, ()))
        if not spec:
            return None
        outs = spec.allocate((len(ins[0]),), HOST)
        physics = partial(self._physics, partial(Arguments, self._signature, args, {}), spec, HOST)
        guarded = partial(self._guard.compute, physics, (ins, (), outs))
        return spec.wrap(outs) if runner.core.execute(guarded, ins, (), outs, began) else None

    def _physics(
        self,
        arguments: Callable[[], Arguments],
        spec: OutputSpec,
        ops: ArrayOps,
        ins: list[Values],
        _: list[Values],
        outs: list[Values],
    ) -> None:
        result = self._evaluate(arguments(), ins, ops)
        try:
            found, arrays = OutputSpec.of(result, len(ins[0]), ops)
        except (InputError, NotRebuildable):
            raise _OutputsChanged from None
        if found != spec and found.widened(spec) != spec:
            raise _OutputsChanged
        _fill(outs, arrays)

    def _answer(
        self,
        runner: Runner,
        arguments: Arguments,
        inputs: LayoutTransform,
        began: int,
        failure: type | None,
    ) -> Any:
        key = _spec_key(inputs.fields.ins, arguments.kinds())
        spec = self._specs.get(key) or _stored_spec(runner, inputs)
        if not spec and runner.core.has_shipped_model:
            spec = self._sampled_spec(arguments, inputs)
        if spec and not failure:
            physics = partial(self._physics, lambda: arguments, spec, inputs.ops)
            layout = self._lay_out(arguments.names, inputs.given.ins, spec, inputs)
            try:
                guarded = self._guard.around(physics, layout.fields)
                runner.run(guarded, layout, self._digest, began=began)
                if inputs.rows:
                    self._specs.setdefault(key, spec)
                return spec.wrap(layout.given.outs)
            except (SubsetFailed, _OutputsChanged) as error:
                failure = type(error)
        result = self._answer_whole(runner, arguments, inputs, key)
        if failure is SubsetFailed:
            self._guard.worked_whole()
        return result

    def _sampled_spec(self, arguments: Arguments, inputs: LayoutTransform) -> OutputSpec | None:
        """Two rows show what the function returns, so that a model can answer the first call."""
        if inputs.rows > 2:
            with suppress(Exception):  # the whole call then meets the error, if it is real
                sample = [field[:2] for field in inputs.fields.ins]
                result = self._evaluate(arguments, sample, inputs.ops)
                return OutputSpec.of(result, 2, inputs.ops)[0]
        return None

    def _answer_whole(
        self, runner: Runner, arguments: Arguments, inputs: LayoutTransform, key: tuple[Any, ...]
    ) -> Any:
        """The function computes the caller's whole arrays, which shows what it returns."""
        try:
            check_columns("input", sum(math.prod(x.shape[1:]) for x in inputs.fields.ins))
        except InputError as error:
            raise in_domain(self._config.domain, error) from None
        began, compiled = time.perf_counter_ns(), compile_seconds()
        result = self._evaluate(arguments, inputs.fields.ins, inputs.ops)
        # Compiling is no part of what a row costs, and so of what a model saves.
        compiling = round(1e9 * (compile_seconds() - compiled))
        spent = max(0, time.perf_counter_ns() - began - compiling)
        described = self._describe(result, inputs)
        if described and any(old.units != described[0].units for old in [*self._specs.values()]):
            self._guard.give_up("the unit of the result has changed")
        if not described or self._guard.needs_whole:
            runner.core.count_direct_call(inputs.rows, spent, False)
            return self._on_grid(result, described, inputs)
        found, arrays = described
        spec = found.widened(self._specs.get(key))
        layout = self._lay_out(arguments.names, inputs.given.ins, spec, inputs)
        if inputs.rows:  # with no rows, functions often get the trailing axes wrong
            runner.run(lambda _, __, outs: _fill(outs, arrays), layout, self._digest, spent)
            self._specs[key] = spec
        return spec.wrap(layout.given.outs)

    def _evaluate(self, arguments: Arguments, ins: list[Values], ops: ArrayOps) -> Any:
        """Call the function on these fields, and check that it leaves them alone."""
        ins = arguments.arrays_among(ins)
        before = [ops.snapshot(field) for field in ins]
        ops.finish()
        result = arguments.call(self._function, ins)
        ops.finish()
        states = zip(arguments.arrays, ins, before, strict=True)
        written = [name for name, field, snapshot in states if ops.undo(field, snapshot)]
        if written:
            raise _WroteToArgument(", ".join(written))
        if self._bookkeeping is None and self._first:
            changes = Context(arguments.others, self._watched).changes(self._first)
            self._bookkeeping = frozenset(changes) - arguments.others.keys()
        return result

    def _describe(
        self, result: Any, inputs: LayoutTransform
    ) -> tuple[OutputSpec, list[Values]] | None:
        """The spec and arrays of a result. None, with a warning, if a model could not give it."""
        try:
            return OutputSpec.of(result, inputs.rows, inputs.ops)
        except NotRebuildable as error:
            if holds_tracer(result):  # `jax.jit` traces what is done to constants too
                self._guard.warn(_TRACED)
            else:
                self._guard.give_up(str(error))
        except InputError as error:
            if inputs.rows > 1 or self._row_dims > 1:
                raise in_domain(self._config.domain, error) from None
            self._guard.warn(f"the function drops the row axis in a call of {inputs.rows} rows")
        return None

    def _traced(self, arguments: Arguments) -> Any:
        """Call the function on a grid's flat rows, with the operations of the tracing library."""
        axes, given = self._row_dims, arguments.given
        grid = tuple(given[0].shape[:axes])
        rows = [array.reshape(math.prod(grid), *array.shape[axes:]) for array in given]
        return on_grid(arguments.call(self._function, rows), grid)

    def _on_flat_rows(self, arguments: Arguments, inputs: LayoutTransform) -> Any:
        """The function sees a grid as rows, whoever answers."""
        rows = arguments.arrays_among(inputs.fields.ins)
        inputs.ops.finish()
        result = arguments.call(self._function, rows)
        inputs.ops.finish()
        if self._impure:
            for given, flat in zip(arguments.arrays_among(inputs.given.ins), rows, strict=True):
                writeable = inputs.ops is not HOST or given.flags.writeable
                if writeable and not inputs.ops.overlap(given, flat):
                    given[...] = flat.reshape(given.shape)
        return self._on_grid(result, self._describe(result, inputs), inputs)

    def _on_grid(
        self,
        result: Any,
        described: tuple[OutputSpec, list[Values]] | None,
        inputs: LayoutTransform,
    ) -> Any:
        """The function's result for flat rows, with the caller's row axes."""
        if self._row_dims == 1:
            return result
        if not described:
            return on_grid(result, inputs.grid)
        spec, arrays = described
        return spec.wrap([array.reshape(*inputs.grid, *array.shape[1:]) for array in arrays])

    def _lay_out(
        self,
        names: list[str],
        ins: list[Values],
        spec: OutputSpec | None = None,
        inputs: Any = None,
    ) -> LayoutTransform:
        outs = spec.allocate(inputs.grid, inputs.ops) if spec else []
        names = names + [field.name for field in spec.fields] if spec else names
        try:
            return LayoutTransform(TensorBundle(ins, [], outs), self._row_dims, names)
        except InputError as error:
            raise in_domain(self._config.domain, error) from None


def _spec_key(ins: list[Values], kinds: tuple[object, ...]) -> tuple[Any, ...]:
    """What a result's spec may depend on. For one row, some functions drop the row axis."""
    return (*[field.dtype for field in ins], kinds, len(ins[0]) == 1)


def _stored_spec(runner: Runner, inputs: LayoutTransform) -> OutputSpec | None:
    """Lets the first call of a later run use the stored model."""
    stored = runner.stored_schema
    if stored and inputs.ops is HOST and inputs.rows != 1:
        dtypes = [dtype_name(field) for field in inputs.fields.ins]
        if [field.dtype for field in stored.ins] == dtypes:
            return OutputSpec.from_fields(stored.outs)
    return None


def _fill(targets: list[Values], arrays: list[Values]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()


process.after_fork.append(_after_fork)
