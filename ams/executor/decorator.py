"""`ams.surrogate`, for physics that returns its results."""

import functools
import inspect
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ams.arrays import Array
from ams.domain.stats import Stats
from ams.domain.tolerance import DEFAULT_RISK, Bound
from ams.errors import InputError
from ams.executor.arguments import Arguments, Context, attributes_read
from ams.executor.layout import LayoutTransform, TensorBundle, check_row_dims
from ams.executor.results import Form
from ams.executor.runner import Runner
from ams.executor.terms import ModelPath, Terms, in_domain
from ams.settings import Settings

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")

_opening = threading.Lock()


def surrogate(
    domain: str,
    rtol: Bound | None = None,
    atol: Bound = 0.0,
    risk: float = DEFAULT_RISK,
    *,
    model: ModelPath | None = None,
    threshold: float | None = None,
    row_dims: int = 1,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a surrogate answer for a pure function of rows. The arguments are `Executor`'s.

    The function takes arrays whose first axis is the row, and returns one array or a tuple.
    Numbers among its arguments become inputs too. Other arguments pass through, and while they
    differ from those of the first call the physics answers. `function.stats()` gives the counts.
    """
    if callable(domain):
        raise InputError('the decorator needs a domain: write @ams.surrogate("name", rtol=...)')
    terms = Terms.of(domain, rtol, atol, risk, model, threshold)
    axes = check_row_dims(row_dims)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        routine = _Routine(function, terms, axes)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = routine.call(args, kwargs)
            return result

        vars(wrapper)["stats"] = routine.stats
        return wrapper

    return decorate


class _FormChanged(Exception):
    """The function's result does not fit the arrays that were made for it."""


class _Routine:
    """A wrapped function. Its runner opens at the first call, when the environment is set."""

    def __init__(self, function: Callable[..., Any], terms: Terms, row_dims: int) -> None:
        self._function, self._terms, self._row_dims = function, terms, row_dims
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # compiled functions often have none
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        self._watched = attributes_read(function)
        self._runner: Runner | None = None
        self._context: Context | None = None
        self._digest = ""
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
        hidden = arguments.hides_rows(inputs.rows) and inputs.rows > 1
        runner = self._open(None if hidden else context)
        if hidden or context != self._context:
            self._warn(
                "an argument has one item for each row but is not a NumPy array of numbers"
                if hidden
                else f"the arguments {', '.join(arguments.others)} are not those of the first call"
            )
            return self._bypass(runner, arguments, inputs)

        dtypes = tuple(field.dtype for field in inputs.fields.ins)
        form = self._forms.get(dtypes) or self._stored_form(runner, dtypes)
        if form:
            try:
                return self._run(runner, arguments, inputs, form)
            except _FormChanged:
                pass
        return self._learn_form(runner, arguments, inputs, dtypes)

    def _open(self, context: Context | None) -> Runner:
        if self._runner is None or (context and not self._context):
            with _opening:
                if context and not self._context:
                    self._digest, self._context = context.digest(), context
                self._runner = self._runner or Runner(self._terms, Settings.from_environment())
        return self._runner

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s: %s, so the physics answers such calls", self._terms.domain, reason)

    def _stored_form(self, runner: Runner, dtypes: tuple[Any, ...]) -> Form | None:
        """Lets the first call of a later run use the stored model."""
        stored = runner.stored_schema
        if stored and [field.dtype for field in stored.ins] == [dtype.name for dtype in dtypes]:
            return Form.from_fields(stored.outs)
        return None

    def _lay_out(
        self, arguments: Arguments, ins: list[Array], form: Form | None = None, grid: Any = ()
    ) -> LayoutTransform:
        names = arguments.arrays + arguments.scalars
        outs = form.allocate(grid) if form else []
        names += [field.name for field in form.fields] if form else []
        try:
            return LayoutTransform(TensorBundle(ins, [], outs), self._row_dims, names)
        except InputError as error:
            raise in_domain(self._terms.domain, error) from None

    def _evaluate(self, arguments: Arguments, ins: list[Array]) -> tuple[Form, list[Array]]:
        result = arguments.call(self._function, ins)
        try:
            return Form.of(result, len(ins[0]))
        except InputError as error:
            raise in_domain(self._terms.domain, error) from None

    def _bypass(self, runner: Runner, arguments: Arguments, inputs: LayoutTransform) -> Any:
        began = time.perf_counter()
        if self._row_dims == 1:
            result = arguments.call(self._function, inputs.fields.ins)
        else:
            form, arrays = self._evaluate(arguments, inputs.fields.ins)
            result = form.wrap([a.reshape(*inputs.grid, *a.shape[1:]) for a in arrays])
        runner.count_bypass(inputs.rows, time.perf_counter() - began)
        return result

    def _run(
        self, runner: Runner, arguments: Arguments, inputs: LayoutTransform, form: Form
    ) -> Any:
        def physics(ins: list[Array], _: list[Array], outs: list[Array]) -> None:
            found, arrays = self._evaluate(arguments, ins)
            if found != form and found.widened(form) != form:
                raise _FormChanged
            _fill(outs, arrays)

        layout = self._lay_out(arguments, inputs.given.ins, form, inputs.grid)
        runner.run(physics, layout, self._digest)
        return form.wrap(layout.given.outs)

    def _learn_form(
        self, runner: Runner, arguments: Arguments, inputs: LayoutTransform, dtypes: tuple[Any, ...]
    ) -> Any:
        """Only the function can say what it returns, so it computes this whole call."""
        before = [field.copy() for field in inputs.given.ins]  # it may use them as scratch space
        began = time.perf_counter()
        found, arrays = self._evaluate(arguments, inputs.fields.ins)
        seconds = time.perf_counter() - began
        form = found.widened(self._forms.get(dtypes))
        layout = self._lay_out(arguments, before, form, inputs.grid)
        if inputs.rows:  # with no rows, functions often get the trailing axes wrong
            runner.run(lambda _, __, outs: _fill(outs, arrays), layout, self._digest, seconds)
            self._forms[dtypes] = form
        return form.wrap(layout.given.outs)


def _fill(targets: list[Array], arrays: list[Array]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
