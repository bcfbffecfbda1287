"""The parts that a call is put together from. They are provisional, and may be fused."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ams.arrays import Array, Values
from ams.domain.rows import Rows
from ams.executor.adaptation import Comparison, checked_rows
from ams.executor.audit import Finding
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.serving import Serving
from ams.memory.workspace import Workspace
from ams.mpi.team import Team
from ams.uq.threshold import fails_at_its_tightest

log = logging.getLogger(__name__)

Physics = Callable[[list[Values], list[Values], list[Values]], object]

_NONE = np.empty(0, np.intp)


@dataclass(slots=True)
class Batch:
    """Rows of a call that go to the physics together."""

    index: Values
    fields: TensorBundle
    inputs: Array | None  # a host copy from before the physics ran, if the rows are to be kept


@dataclass(slots=True)
class Outcome:
    """What became of the rows of one call."""

    rows: int
    serving: Serving | None
    misses: int = 0
    reasons: Sequence[int] = ()  # of the misses, how many have each verdict
    rate: float = 0.0
    threshold: float = 0.0
    audits: int = 0
    violations: int = 0
    excluded: int = 0  # of the misses, those in exclusion zones
    # A row for each audit: its inputs, its predictions and the physics' outputs.
    audited: Array | None = None
    # If the threshold is steered, each batch as `Comparison.rows` describes it, and its inputs.
    compared: list[tuple[Array, Array]] = field(default_factory=list)
    failed: bool = False  # the audits did not pass, so the physics finishes the call
    alarm: bool = False  # they also showed that the model violates too often
    counted: int = 0  # the violations up to the one that failed the call, or all if it passed
    predict_seconds: float = 0.0
    physics_seconds: float = 0.0
    collected: list[Rows] = field(default_factory=list)

    def weigh(self, violations: int, audited: Array) -> None:
        """Take the audits. On an alarm the threshold is tightened, or else the model withdrawn."""
        assert self.serving and self.serving.audits
        audits = self.serving.audits
        self.audited, self.audits, self.violations = audited, len(audited), violations
        with audits.lock:
            finding, self.counted = audits.auditor.judge(
                self.rows - self.misses, self.audits, violations, self.rate
            )
        self.failed, self.alarm = finding is not Finding.PASS, finding is Finding.ALARM
        if self.alarm and self.serving.adaptation:
            self.serving.adaptation.tighten()
            with audits.lock:
                audits.auditor.begin_again()
        elif self.alarm:
            self.serving.withdraw(self.audits, violations)

    def steer(self) -> None:
        """Let the exclusion zones and the threshold learn from the rows that were compared."""
        serving, (rows, inputs) = self.serving, self.compared[0]
        assert serving and serving.audits and serving.adaptation
        adaptation, risk = serving.adaptation, serving.audits.tolerance.risk
        if self.failed:  # so every row has been compared
            rows, inputs = map(np.concatenate, zip(*self.compared, strict=True))
        batch = Comparison(rows, self.threshold, 1.0 if self.failed else self.rate)
        if self.alarm and fails_at_its_tightest(checked_rows([batch]), risk):
            serving.withdraw(self.audits, self.violations)
            return
        if self.audited is not None:
            accepted = self.rows - self.misses
            adaptation.note_audits(self.audited[:, : inputs.shape[1]], accepted, self.rate)
        mostly_compared = self.failed or 2 * self.misses > self.rows
        if self.violations or self.excluded or mostly_compared:
            adaptation.update_zones(batch, inputs, mostly_compared=mostly_compared)
        escalation = serving.audits.auditor.escalation()
        adaptation.observe(batch, self.misses, escalation, urgent=self.violations > 0)
        if self.alarm:
            log.info("%s: audits have tightened model %d", serving.domain, serving.offer.version)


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
    scores: Values = field(default_factory=lambda: _NONE)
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
