"""What all kinds of call to a wrapped function share: its runner, and its other arguments."""

import hashlib
import inspect
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ams.data.schema import Schema
from ams.data.stats import Stats
from ams.executor import process, sessions
from ams.executor.arguments import Arguments
from ams.executor.config import ExecutorConfig
from ams.executor.context import Context, attributes_read
from ams.executor.runner import Runner
from ams.executor.subsets import SubsetGuard
from ams.settings import Settings

log = logging.getLogger(__name__)

TRACED = "torch's autograd or JAX is tracing the call"

_opening = threading.Lock()
_first_fields: dict[tuple[str, str], Schema] = {}  # by session and domain


class WrappedFunction:
    """A function with its domain. Its runner opens at the first call, when the environment is set.

    Attributes:
        digest: Of the other arguments of the first call.
        schema: The fields of the first call that showed them.
    """

    def __init__(self, function: Callable[..., Any], config: ExecutorConfig) -> None:
        try:
            signature = inspect.signature(function)
        except ValueError:  # compiled functions often have none
            signature = inspect.signature(lambda *args, **kwargs: None)
        self.__setstate__((function, config, signature, attributes_read(function)))

    def __getstate__(self) -> tuple[Any, ...]:
        """A pickled copy is one that has never been called, and opens a runner of its own."""
        return self.function, self.config, self.signature, self._watched

    def __setstate__(
        self, state: tuple[Callable[..., Any], ExecutorConfig, inspect.Signature, frozenset[str]]
    ) -> None:
        self.function, self.config, self.signature, self._watched = state
        self.runner: Runner | None = None
        self.guard = SubsetGuard(self.config.domain)
        self.digest = ""
        self.schema: Schema | None = None
        self._first: Context | None = None
        self._bookkeeping: frozenset[str] | None = None  # attributes that the function changes

    def stats(self) -> Stats:
        """What has happened to the function's rows, in this process."""
        return self.runner.stats() if self.runner else Stats()

    def open(self) -> Runner:
        if self.runner is None:
            with _opening:
                self.runner = self.runner or Runner(self.config, Settings.from_environment())
        return self.runner

    def admits(self, arguments: Arguments, grid: tuple[int, ...]) -> bool:
        """Whether the other arguments are those of the first call. If not, it warns."""
        context, ignored = (
            Context(arguments.others, self._watched),
            self._bookkeeping or frozenset(),
        )
        if context.hides_rows(grid, ignored):
            self.guard.warn(
                "values for each row come in something other than a plain array argument"
            )
            return False
        if not self._first:
            with _opening:
                if not self._first:
                    self.digest, self._first = context.digest(), context
        if changes := context.changes(self._first, ignored):
            self.guard.warn(
                f"{', '.join(changes)} changed since the first call (a number that varies must be "
                "an argument of its own)"
            )
        return not changes

    def note_bookkeeping(self, arguments: Arguments) -> None:
        """After the function has run: what it changes itself is no setting."""
        if self._bookkeeping is None and self._first:
            changes = Context(arguments.others, self._watched).changes(self._first)
            self._bookkeeping = frozenset(changes) - arguments.others.keys()

    def bypass(self, compute: Callable[[], Any], rows: int) -> Any:
        """Give what `compute` returns, and count the rows as bypassed."""
        runner, began = self.open(), time.perf_counter_ns()
        result = compute()
        runner.core.count_direct_call(rows, time.perf_counter_ns() - began, False)
        return result

    def runner_for(self, schema: Schema) -> Runner:
        """The runner for calls with these fields.

        In a session, a function that has been defined again with other fields gets a domain of its
        own. The name depends on the fields, so a later session finds it again.
        """
        runner, session = self.open(), sessions.running_id()
        if session and not self.schema:
            known = runner.stored_schema or _first_fields.setdefault(
                (session, runner.domain), schema
            )
            if difference := schema.difference(known):
                widths = [[field.width for field in side] for side in (schema.ins, schema.outs)]
                name = f"{runner.domain}-{hashlib.sha256(repr(widths).encode()).hexdigest()[:4]}"
                log.warning(
                    "%s: %s as before, so it is learnt as %s", runner.domain, difference, name
                )
                runner.close()
                self.config, self.runner = replace(self.config, domain=name), None
        self.schema = self.schema or schema
        return self.open()


def _after_fork() -> None:
    global _opening
    _opening = threading.Lock()


process.after_fork.append(_after_fork)
