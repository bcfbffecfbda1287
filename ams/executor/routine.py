"""Runs a function that returns its results as physics that writes them in place."""

import inspect
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.domain.stats import Stats
from ams.errors import InputError
from ams.executor.arguments import Arguments
from ams.executor.context import Context, attributes_read
from ams.executor.layout import LayoutTransform, TensorBundle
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
        self._warned = False
        self._forms: dict[tuple[Any, ...], Form] = {}  # by the dtypes of the inputs

    def stats(self) -> Stats:
        """What has happened to the function's rows, in this process."""
        return self._runner.stats() if self._runner else Stats()

    def call(self, args: Any, kwargs: Any) -> Any:
        arguments = Arguments(self._signature, args, kwargs)
        if not arguments.arrays:
            self._warn("no argument is a NumPy array of rows")
            return self._function(*args, **kwargs)
        inputs = self._lay_out(arguments, arguments.fields(self._row_dims))
        context = Context(arguments.others, self._watched)
        ignored = self._bookkeeping or frozenset()
        hidden = context.hides_rows(inputs.grid, ignored)
        runner = self._open(None if hidden else context)
        if hidden:
            self._warn("values for each row come in something other than a plain array argument")
        elif changes := context.changes(self._first or context, ignored):
            self._warn(
                f"{', '.join(changes)} changed since the first call (a number that varies must be "
                "an argument of its own)"
            )
        elif not self._impurity:
            try:
                return self._answer(runner, arguments, inputs)
            except _WroteToArgument as error:
                self._impurity = str(error)
                self._warn(f"the function writes into {error} (ams.Executor takes inouts)")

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

    def _answer(self, runner: Runner, arguments: Arguments, inputs: LayoutTransform) -> Any:
        dtypes = tuple(field.dtype for field in inputs.fields.ins)
        if form := self._forms.get(dtypes) or _stored_form(runner, dtypes):

            def physics(ins: list[Array], _: list[Array], outs: list[Array]) -> None:
                found, arrays = self._evaluate(arguments, ins)
                if found != form and found.widened(form) != form:
                    raise _FormChanged
                _fill(outs, arrays)

            layout = self._lay_out(arguments, inputs.given.ins, form, inputs.grid)
            try:
                runner.run(physics, layout, self._digest)
                return form.wrap(layout.given.outs)
            except _FormChanged:
                pass

        # Only the function can say what it returns, so it computes this whole call.
        began = time.perf_counter()
        found, arrays = self._evaluate(arguments, inputs.fields.ins)
        seconds = time.perf_counter() - began
        form = found.widened(self._forms.get(dtypes))
        layout = self._lay_out(arguments, inputs.given.ins, form, inputs.grid)
        if inputs.rows:  # with no rows, functions often get the trailing axes wrong
            runner.run(lambda _, __, outs: _fill(outs, arrays), layout, self._digest, seconds)
            self._forms[dtypes] = form
        return form.wrap(layout.given.outs)

    def _evaluate(self, arguments: Arguments, ins: list[Array]) -> tuple[Form, list[Array]]:
        before = [field.tobytes() for field in ins[: len(arguments.arrays)]]
        result = arguments.call(self._function, ins)
        written = []
        for name, field, content in zip(arguments.arrays, ins, before, strict=False):
            if field.tobytes() != content:
                field[...] = np.frombuffer(content, field.dtype).reshape(field.shape)
                written.append(name)
        if written:
            raise _WroteToArgument(", ".join(written))
        if self._bookkeeping is None and self._first:
            changes = Context(arguments.others, self._watched).changes(self._first)
            self._bookkeeping = frozenset(changes) - arguments.others.keys()
        return self._form_of(result, len(ins[0]))

    def _on_flat_rows(self, arguments: Arguments, inputs: LayoutTransform) -> Any:
        """The function sees a grid as rows, whoever answers."""
        result = arguments.call(self._function, inputs.fields.ins)
        if self._impurity:
            for given, flat in zip(inputs.given.ins, inputs.fields.ins, strict=True):
                if given.flags.writeable:
                    given[...] = flat.reshape(given.shape)
        form, arrays = self._form_of(result, inputs.rows)
        return form.wrap([array.reshape(*inputs.grid, *array.shape[1:]) for array in arrays])

    def _form_of(self, result: Any, rows: int) -> tuple[Form, list[Array]]:
        try:
            return Form.of(result, rows)
        except InputError as error:
            raise in_domain(self._terms.domain, error) from None

    def _lay_out(
        self, arguments: Arguments, ins: list[Array], form: Form | None = None, grid: Any = ()
    ) -> LayoutTransform:
        names = arguments.arrays + arguments.scalars
        outs = form.allocate(grid) if form else []
        names += [field.name for field in form.fields] if form else []
        try:
            return LayoutTransform(TensorBundle(ins, [], outs), self._row_dims, names)
        except InputError as error:
            hint = "; pass constants that are not rows as a tuple" if "row" in str(error) else ""
            raise InputError(f"{self._terms.domain}: {error}{hint}") from None


def _stored_form(runner: Runner, dtypes: tuple[Any, ...]) -> Form | None:
    """Lets the first call of a later run use the stored model."""
    stored = runner.stored_schema
    if stored and [field.dtype for field in stored.ins] == [dtype.name for dtype in dtypes]:
        return Form.from_fields(stored.outs)
    return None


def _fill(targets: list[Array], arrays: list[Array]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
