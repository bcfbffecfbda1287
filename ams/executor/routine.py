"""Runs a function that returns its results as physics that writes them in place."""

import inspect
import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ams.arrays import Values, dtype_name
from ams.domain.stats import Stats
from ams.errors import InputError
from ams.executor.arguments import Arguments, plain_fields, plain_pattern
from ams.executor.context import Context, attributes_read
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.place import HOST, Place
from ams.executor.results import Form
from ams.executor.runner import Runner
from ams.executor.terms import Terms, in_domain
from ams.settings import Settings

log = logging.getLogger(__name__)

_opening = threading.Lock()


class _FormChanged(Exception):
    """The function's result does not fit the arrays that were made for it."""


class _WroteToArgument(Exception):
    """The function did something that a surrogate would not. It has been undone."""


class Routine:
    """A wrapped function. Its runner opens at the first call, when the environment is set."""

    def __init__(self, function: Callable[..., Any], terms: Terms, row_dims: int) -> None:
        self._function, self._terms, self._row_dims = function, terms, row_dims
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # compiled functions often have none
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        self._watched = attributes_read(function)
        self._runner: Runner | None = None
        self._first: Context | None = None
        self._digest = ""
        self._bookkeeping: frozenset[str] | None = None  # attributes that the function changes
        self._impurity = ""
        self._plain = False  # whether the function's own result is what the wrapper would give
        self._warned = False
        self._pattern: tuple[bool, ...] = ()  # of a call that had no argument but its fields
        self._forms: dict[tuple[Any, ...], Form] = {}  # by the dtypes and kinds of the inputs

    def stats(self) -> Stats:
        """What has happened to the function's rows, in this process."""
        return self._runner.stats() if self._runner else Stats()

    def call(self, args: Any, kwargs: Any) -> Any:
        began, runner = time.perf_counter(), self._runner
        if runner and runner.economy.owed > 0 and self._plain:
            for value in args:
                if type(value) is np.ndarray and value.ndim and len(value):
                    result = self._function(*args, **kwargs)
                    runner.count_aside(len(value), time.perf_counter() - began)
                    return result
        if runner and self._pattern and not (kwargs or self._impurity):
            # The long way draws other audits, and might not meet these faults again.
            try:
                if (answer := self._answer_as_before(runner, args, began)) is not None:
                    return answer
            except _FormChanged:
                return self._call_the_long_way(args, kwargs, began, form_changed=True)
            except _WroteToArgument as error:
                self._note_write(error)
        return self._call_the_long_way(args, kwargs, began, form_changed=False)

    def _call_the_long_way(
        self, args: Any, kwargs: Any, began: float, *, form_changed: bool
    ) -> Any:
        arguments = Arguments(self._signature, args, kwargs)
        if not arguments.arrays:
            self._warn("no argument is an array of rows")
            return self._function(*args, **kwargs)
        try:
            fields = arguments.fields(self._row_dims)
        except InputError as error:
            raise in_domain(self._terms.domain, error) from None
        if arguments.names[0] != arguments.arrays[0]:  # so that no error blames a number
            self._lay_out(arguments.arrays, arguments.arrays_among(fields))
        inputs = self._lay_out(arguments.names, fields)
        context = Context(arguments.others, self._watched)
        ignored = self._bookkeeping or frozenset()
        tracked = arguments.needs_gradients
        hidden = tracked or context.hides_rows(inputs.grid, ignored)
        runner = self._open(None if hidden else context)
        if tracked:
            self._warn("an argument requires gradients")
        elif hidden:
            self._warn("values for each row come in something other than a plain array argument")
        elif changes := context.changes(self._first or context, ignored):
            self._warn(
                f"{', '.join(changes)} changed since the first call (a number that varies must be "
                "an argument of its own)"
            )
        elif not self._impurity:
            if self._row_dims == 1 and len(args) == len(fields) and not arguments.others:
                self._pattern = plain_pattern(args)
            try:
                return self._answer(runner, arguments, inputs, began, form_changed)
            except _WroteToArgument as error:
                self._note_write(error)

        began = time.perf_counter()
        if hidden or self._row_dims == 1:
            result = self._function(*args, **kwargs)
        else:
            result = self._on_flat_rows(arguments, inputs)
        runner.count_bypass(inputs.rows, time.perf_counter() - began)
        return result

    def _open(self, context: Context | None) -> Runner:
        if self._runner is None or (context and not self._first):
            with _opening:
                if context and not self._first:
                    self._digest, self._first = context.digest(), context
                self._runner = self._runner or Runner(self._terms, Settings.from_environment())
        return self._runner

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s: the physics answers, since %s", self._terms.domain, reason)

    def _note_write(self, error: _WroteToArgument) -> None:
        self._impurity = str(error)
        self._warn(f"the function writes into {error} (ams.Executor takes inouts)")

    def _answer_as_before(self, runner: Runner, args: Any, began: float) -> Any:
        """A fused call for arguments like those of an earlier one, or else None."""
        ins = plain_fields(self._pattern, args)
        form = ins and self._forms.get((*[field.dtype for field in ins], ()))
        if not form or form.makers:
            return None
        outs = form.allocate((len(ins[0]),), HOST)
        physics = partial(self._physics, partial(Arguments, self._signature, args, {}), form, HOST)
        return form.wrap(outs) if runner.run_fused(physics, ins, (), outs, began) else None

    def _physics(
        self,
        arguments: Callable[[], Arguments],
        form: Form,
        place: Place,
        ins: list[Values],
        _: list[Values],
        outs: list[Values],
    ) -> None:
        found, arrays = self._evaluate(arguments(), ins, place)
        if found != form and found.widened(form) != form:
            raise _FormChanged
        _fill(outs, arrays)

    def _answer(
        self,
        runner: Runner,
        arguments: Arguments,
        inputs: LayoutTransform,
        began: float,
        form_changed: bool,
    ) -> Any:
        place = inputs.place
        key = (*[field.dtype for field in inputs.fields.ins], arguments.kinds())
        if not form_changed and (form := self._forms.get(key) or _stored_form(runner, inputs)):
            physics = partial(self._physics, lambda: arguments, form, place)
            layout = self._lay_out(arguments.names, inputs.given.ins, form, inputs)
            try:
                runner.run(physics, layout, self._digest, began=began)
                if inputs.rows:
                    self._forms.setdefault(key, form)
                return form.wrap(layout.given.outs)
            except _FormChanged:
                pass

        # Only the function can say what it returns, so it computes this whole call.
        began = time.perf_counter()
        found, arrays = self._evaluate(arguments, inputs.fields.ins, place)
        seconds = time.perf_counter() - began
        form = found.widened(self._forms.get(key))
        layout = self._lay_out(arguments.names, inputs.given.ins, form, inputs)
        if inputs.rows:  # with no rows, functions often get the trailing axes wrong
            runner.run(lambda _, __, outs: _fill(outs, arrays), layout, self._digest, seconds)
            self._forms[key] = form
        return form.wrap(layout.given.outs)

    def _evaluate(
        self, arguments: Arguments, ins: list[Values], place: Place
    ) -> tuple[Form, list[Values]]:
        ins = arguments.arrays_among(ins)
        before = [place.snapshot(field) for field in ins]
        result = arguments.call(self._function, ins)
        items = result if type(result) is tuple else [result]
        self._plain = self._row_dims == 1 and all(type(item) is np.ndarray for item in items)
        states = zip(arguments.arrays, ins, before, strict=True)
        written = [name for name, field, snapshot in states if place.undo(field, snapshot)]
        if written:
            raise _WroteToArgument(", ".join(written))
        if self._bookkeeping is None and self._first:
            changes = Context(arguments.others, self._watched).changes(self._first)
            self._bookkeeping = frozenset(changes) - arguments.others.keys()
        return self._form_of(result, len(ins[0]), place)

    def _on_flat_rows(self, arguments: Arguments, inputs: LayoutTransform) -> Any:
        """The function sees a grid as rows, whoever answers."""
        rows = arguments.arrays_among(inputs.fields.ins)
        result = arguments.call(self._function, rows)
        if self._impurity:
            for given, flat in zip(arguments.arrays_among(inputs.given.ins), rows, strict=True):
                writeable = inputs.place is not HOST or given.flags.writeable
                if writeable and not inputs.place.overlap(given, flat):
                    given[...] = flat.reshape(given.shape)
        form, arrays = self._form_of(result, inputs.rows, inputs.place)
        return form.wrap([array.reshape(*inputs.grid, *array.shape[1:]) for array in arrays])

    def _form_of(self, result: Any, rows: int, place: Place) -> tuple[Form, list[Values]]:
        try:
            return Form.of(result, rows, place)
        except InputError as error:
            raise in_domain(self._terms.domain, error) from None

    def _lay_out(
        self, names: list[str], ins: list[Values], form: Form | None = None, inputs: Any = None
    ) -> LayoutTransform:
        outs = form.allocate(inputs.grid, inputs.place) if form else []
        names = names + [field.name for field in form.fields] if form else names
        try:
            return LayoutTransform(TensorBundle(ins, [], outs), self._row_dims, names)
        except InputError as error:
            hint = "; pass constants that are not rows as a tuple" if "row" in str(error) else ""
            raise InputError(f"{self._terms.domain}: {error}{hint}") from None


def _stored_form(runner: Runner, inputs: LayoutTransform) -> Form | None:
    """Lets the first call of a later run use the stored model."""
    stored = runner.stored_schema
    dtypes = [dtype_name(field) for field in inputs.fields.ins]
    if stored and inputs.place is HOST and [field.dtype for field in stored.ins] == dtypes:
        return Form.from_fields(stored.outs)
    return None


def _fill(targets: list[Values], arrays: list[Values]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
