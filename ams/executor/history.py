"""What audits have shown in this process. It passes from a closed executor to the next one."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property
from random import Random

from ams.executor.adaptation import Adaptation
from ams.executor.audit import Auditor
from ams.uq.budget import ViolationBudget

# By domain: the terms of its latest executor, and the histories that no open executor holds.
_idle: dict[str, tuple[Hashable, list["AuditHistory"]]] = {}


class AuditHistory:
    """The run's violation budget, the state of its random draws, and the last model's auditor.

    A program may open an executor in every time step. Each then goes on where the last stopped, so
    that a model that has failed stays withdrawn. `lock` guards the budget and the auditor.
    """

    def __init__(self, risk: float, ranks: int, seed: str | None) -> None:
        self._risk, self._ranks = risk, ranks
        self.lock, self.seeds = threading.Lock(), Random(seed)
        self._budget = ViolationBudget(risk)
        self._auditors: dict[bool, tuple[Hashable, Auditor]] = {}

    def auditor(self, identity: Hashable, *, given: bool) -> Auditor:
        """The auditor of the user's `given` model, or of a published one."""
        if given not in self._auditors or self._auditors[given][0] != identity:
            self._auditors[given] = identity, Auditor(self._risk, self._ranks, self._budget)
        return self._auditors[given][1]

    @cached_property
    def adaptation(self) -> Adaptation:
        """Steers the user's given model."""
        return Adaptation(self._risk)


def borrow_history(
    owner: object, domain: str, terms: Hashable, new: AuditHistory
) -> tuple[AuditHistory, Callable[[], object]]:
    """An idle history of the same `terms`, or else `new`; and the function that hands it on.

    That function is also called when `owner` is collected.
    """
    if domain not in _idle or _idle[domain][0] != terms:
        _idle[domain] = terms, []
    idle = _idle[domain][1]
    try:
        history = idle.pop()
    except IndexError:
        history = new
    return history, weakref.finalize(owner, idle.append, history)


os.register_at_fork(after_in_child=_idle.clear)
