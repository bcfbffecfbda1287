"""The parts that a call is put together from. They are provisional, and may be fused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ams.arrays import Array, Values
from ams.domain.rows import Rows
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.serving import Serving
from ams.memory.workspace import Workspace
from ams.mpi.team import Team

Physics = Callable[[list[Values], list[Values], list[Values]], object]

_NONE = np.empty(0, np.intp)


@dataclass(slots=True)
class Batch:
    """Rows of a call that go to the physics together."""

    index: Values
    fields: TensorBundle
    inputs: Array | None  # a host copy from before the physics ran, if the rows are to be stored


@dataclass(slots=True)
class Outcome:
    """What became of the rows of one call."""

    rows: int
    serving: Serving | None
    misses: int = 0
    reasons: Sequence[int] = ()  # of the misses, how many have each verdict
    rate: float = 0.0
    audits: int = 0
    violations: int = 0
    errors: Array | None = None  # of the audits, in tolerances
    failed: bool = False
    telling: int = 0  # of the violations, those that the audits did not fail without
    predict_seconds: float = 0.0
    physics_seconds: float = 0.0
    collected: list[Rows] = field(default_factory=list)

    def weigh(self, errors: Array, violations: int) -> None:
        """Take the audits. If they show that the model has gone wrong, it is withdrawn."""
        assert self.serving and self.serving.audits
        audits = self.serving.audits
        self.errors, self.audits, self.violations = errors, len(errors), violations
        with audits.lock:
            needed = audits.auditor.weigh(self.audits, violations)
        self.failed, self.telling = needed is not None, violations if needed is None else needed
        if self.failed:
            self.serving.withdraw(self.audits, violations)


@dataclass(slots=True, kw_only=True)
class EvalContext(Outcome):
    """The state of one call, which the actions fill in."""

    physics: Physics
    layout: LayoutTransform
    workspace: Workspace
    collecting: bool
    began: int  # in ns since 1970
    team: Team | None = None

    answers: list[Values] = field(default_factory=list)  # one for each output, in the workspace
    verdicts: Values = field(default_factory=lambda: _NONE)
    drawn: Values | None = None
    batches: list[Batch] = field(default_factory=list)


Action = Callable[[EvalContext], None]


class Pipeline:
    """Actions, run in order."""

    def __init__(self, *actions: Action) -> None:
        self.actions = actions

    def run(self, context: EvalContext) -> None:
        for action in self.actions:
            action(context)


class Policy(Protocol):
    """Puts the actions together."""

    def make_pipeline(self, *, with_model: bool) -> Pipeline:
        """The steps of a call that has a model, or of one that has none."""
