"""What audits have shown in this process. The executors of a domain share it."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property
from random import Random

from ams.executor.adaptation import Adaptation
from ams.executor.audit import Auditor
from ams.uq.budget import ViolationBudget

_KEPT = 8  # the latest terms of a domain, and the latest models of a history

# By domain and terms. A domain's latest terms are the last.
_histories: dict[str, dict[Hashable, list["AuditHistory"]]] = {}
_registry = threading.Lock()


class ModelRecord:
    """The evidence on one model."""

    def __init__(self, risk: float, ranks: int, budget: ViolationBudget) -> None:
        self._risk, self.auditor = risk, Auditor(risk, ranks, budget)

    @cached_property
    def adaptation(self) -> Adaptation:
        """For a model that the user gave. Published models share one, as each follows the last."""
        return Adaptation(self._risk)


class AuditHistory:
    """The run's violation budget, the state of its random draws, and its models' records.

    A program may open an executor for every time step or every block of its mesh. Together they
    have one budget, and a model that has failed stays withdrawn. `lock` guards the budget and the
    auditors.
    """

    def __init__(self, risk: float, ranks: int, seed: str | None) -> None:
        self._risk, self._ranks = risk, ranks
        self.lock, self.seeds = threading.Lock(), Random(seed)
        self.users: list[None] = []  # an item for each open executor
        self._budget = ViolationBudget(risk)
        self._records: dict[Hashable, ModelRecord] = {}

    def record(self, identity: Hashable) -> ModelRecord:
        with self.lock:
            found = self._records.pop(identity, None)
            found = found or ModelRecord(self._risk, self._ranks, self._budget)
            self._records = dict([*self._records.items(), (identity, found)][-_KEPT:])
        return found


def join_history(
    user: object, domain: str, terms: Hashable, new: AuditHistory, *, frozen: bool
) -> tuple[AuditHistory, Callable[[], object]]:
    """The process's history for these `terms`, which is `new` if it has none; and how to leave it.

    `user` also leaves it when it is collected. In `frozen` mode there may be a second history, so
    that two executors side by side give the same answers bit for bit.
    """
    with _registry:
        known = _histories.get(domain, {})
        histories = known.pop(terms, [])
        _histories[domain] = dict([*known.items(), (terms, histories)][-_KEPT:])
        if len(histories) < 1 + frozen and all(each.users for each in histories):
            histories.append(new)
        history = min(histories, key=lambda each: len(each.users))
        history.users.append(None)
    return history, weakref.finalize(user, history.users.pop)


def _after_fork() -> None:
    global _registry
    _registry = threading.Lock()
    _histories.clear()


os.register_at_fork(after_in_child=_after_fork)
