"""Runs a function that returns its results as physics that writes them in place."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ams.arrays import Values, dtype_name
from ams.data.schema import check_columns
from ams.errors import InputError
from ams.executor.arguments import Arguments, plain_fields, plain_pattern
from ams.executor.array_ops import HOST, ArrayOps
from ams.executor.cells import CellRoutine
from ams.executor.config import in_domain
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.output_spec import NotRebuildable, OutputSpec, on_grid
from ams.executor.runner import Runner
from ams.executor.subsets import SubsetFailed
from ams.executor.tracing import compile_seconds, holds_tracer
from ams.executor.wrapped import TRACED, WrappedFunction


class _OutputsChanged(Exception):
    """The function's result does not fit the arrays that were made for it."""


class _WroteToArgument(Exception):
    """The function did something that a surrogate would not. It has been undone."""


class Routine:
    """The calls of a wrapped function that have arrays of rows."""

    def __init__(self, wrapped: WrappedFunction, row_dims: int) -> None:
        self._wrapped, self._row_dims = wrapped, row_dims
        self._function, self._signature, self._guard = (
            wrapped.function,
            wrapped.signature,
            wrapped.guard,
        )
        self._impure = False  # whether the function writes into an argument
        self._pattern: tuple[bool, ...] = ()  # of a call that had no argument but its fields
        self._specs: dict[tuple[Any, ...], OutputSpec] = {}  # by `_spec_key`
        self.cells = CellRoutine(wrapped, implied=row_dims > 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._wrapped, self._row_dims)

    def call(self, args: Any, kwargs: Any) -> Any:
        """Answer one call of the function. Plain arguments like the last ones skip most checks."""
        if self.cells.takes_quickly(args, kwargs):
            return self.cells.answer_numbers(args)
        began, runner, failure = time.perf_counter_ns(), self._wrapped.runner, None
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
        if not (arguments.arrays and self._row_dims):
            return self.cells.call(arguments, args, kwargs)
        flat = self._row_dims == 1
        if arguments.traced:
            guard.warn(TRACED)
            return self._bypass(arguments, as_given if flat else partial(self._traced, arguments))
        try:
            fields = arguments.fields(self._row_dims)
        except InputError as error:
            if not flat:
                raise in_domain(self._wrapped.config.domain, error) from None
            guard.warn(str(error))
            return self._bypass(arguments, as_given)
        if arguments.names[0] != arguments.arrays[0]:  # so that no error blames a number
            self._lay_out(arguments.arrays, arguments.arrays_among(fields))
        inputs = self._lay_out(arguments.names, fields)
        if self._wrapped.admits(arguments, inputs.grid) and not guard.needs_whole:
            runner = self._wrapped.open()
            if flat and len(args) == len(fields) and not arguments.others:
                self._pattern = plain_pattern(args)
            try:
                return self._answer(runner, arguments, inputs, began, failure)
            except _WroteToArgument as error:
                self._impure = True
                guard.give_up(f"the function writes into {error} (ams.Executor takes inouts)")
        compute = as_given if flat else partial(self._on_flat_rows, arguments, inputs)
        return self._bypass(arguments, compute, inputs.rows)

    def _bypass(self, arguments: Arguments, compute: Callable[[], Any], rows: int = 0) -> Any:
        rows = rows or math.prod(getattr(arguments.given[0], "shape", [0])[: self._row_dims])
        return self._wrapped.bypass(compute, rows)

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
        serves_at_once = runner.core.has_shipped_model or self._wrapped.config.smooth
        if sampled := not spec and serves_at_once and not self.cells.schema:
            spec = self._sampled_spec(arguments, inputs)
        if spec and not failure:
            physics = partial(self._physics, lambda: arguments, spec, inputs.ops)
            layout = self._lay_out(arguments.names, inputs.given.ins, spec, inputs)
            if sampled:
                runner = self._wrapped.runner_for(layout.schema(self._wrapped.digest))
            try:
                guarded = self._guard.around(physics, layout.fields)
                runner.run(guarded, layout, self._wrapped.digest, began=began)
                if inputs.rows and key not in self._specs:
                    self._specs[key] = spec
                    self._wrapped.runner_for(layout.schema(self._wrapped.digest))
                return spec.wrap(layout.given.outs)
            except (SubsetFailed, _OutputsChanged) as error:
                failure = type(error)
        result = self._answer_whole(runner, arguments, inputs, key)
        if failure is SubsetFailed:
            self._guard.worked_whole()
        return result

    def _sampled_spec(self, arguments: Arguments, inputs: LayoutTransform) -> OutputSpec | None:
        """Two rows show what the function returns, so that a model can answer the first call."""
        if rows := min(2, inputs.rows):
            with suppress(Exception):  # the whole call then meets the error, if it is real
                sample = [field[:rows] for field in inputs.fields.ins]
                result = self._evaluate(arguments, sample, inputs.ops)
                return OutputSpec.of(result, rows, inputs.ops)[0]
        return None

    def _answer_whole(
        self, runner: Runner, arguments: Arguments, inputs: LayoutTransform, key: tuple[Any, ...]
    ) -> Any:
        """The function computes the caller's whole arrays, which shows what it returns."""
        try:
            check_columns("input", sum(math.prod(x.shape[1:]) for x in inputs.fields.ins))
        except InputError as error:
            raise in_domain(self._wrapped.config.domain, error) from None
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
            schema = layout.schema(self._wrapped.digest)
            if self.cells.schema and (difference := schema.difference(self.cells.schema)):
                self._guard.give_up(f"{difference} as in its calls with numbers")
                return self._on_grid(result, described, inputs)
            runner = self._wrapped.runner_for(schema)
            runner.run(lambda _, __, outs: _fill(outs, arrays), layout, self._wrapped.digest, spent)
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
        self._wrapped.note_bookkeeping(arguments)
        return result

    def _describe(
        self, result: Any, inputs: LayoutTransform
    ) -> tuple[OutputSpec, list[Values]] | None:
        """The spec and arrays of a result. None, with a warning, if a model could not give it."""
        try:
            return OutputSpec.of(result, inputs.rows, inputs.ops)
        except NotRebuildable as error:
            if holds_tracer(result):  # `jax.jit` traces what is done to constants too
                self._guard.warn(TRACED)
            else:
                self._guard.give_up(str(error))
        except InputError as error:
            if inputs.rows > 1 or self._row_dims > 1:
                raise in_domain(self._wrapped.config.domain, error) from None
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
            raise in_domain(self._wrapped.config.domain, error) from None


def _spec_key(ins: list[Values], kinds: tuple[object, ...]) -> tuple[Any, ...]:
    """What a result's spec may depend on. For one row, some functions drop the row axis."""
    return (*[field.dtype for field in ins], kinds, len(ins[0]) == 1)


def _stored_spec(runner: Runner, inputs: LayoutTransform) -> OutputSpec | None:
    """Lets the first call of a later run use the stored model."""
    stored = runner.stored_schema
    if stored and inputs.ops is HOST and inputs.rows != 1:
        ours = [(dtype_name(field), field.shape[1:]) for field in inputs.fields.ins]
        if [(field.dtype, field.shape) for field in stored.ins] == ours:
            return OutputSpec.from_fields(stored.outs)
    return None


def _fill(targets: list[Values], arrays: list[Values]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array
