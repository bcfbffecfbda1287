"""The public face of a call's steps, for programs that add their own. It is provisional."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ams.arrays import Array, Values
from ams.core import binding
from ams.data.rows import Rows
from ams.executor.backends import Backends
from ams.executor.callback import Physics
from ams.executor.config import Correction
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.memory.workspace import Workspace
from ams.mpi.load_balancer import LoadBalancer

__all__ = ["Action", "Batch", "EvalContext", "Physics", "Pipeline", "Policy"]

_NO_ROWS = np.empty(0, np.intp)


@dataclass(slots=True)
class Batch:
    """Rows of a call that go to the physics together.

    `inputs` and `outputs` are `[rows, columns]` copies on the host, from before and after the
    physics ran. They are None unless the rows are audited or stored.
    """

    index: Values
    fields: TensorBundle
    inputs: Array | None
    outputs: Array | None = None


class EvalContext(binding.Call):
    """The state of one call, which the actions fill in.

    Attributes:
        rows: The number of rows.
        serving: The model in use, with its `version`, or None.
        layout: The caller's fields, as `[rows, ...]` arrays.
        answers: An array in the workspace for each output.
        verdicts: Each row's `Reason`, which is 0 if the gate has accepted it.
        misses: How many rows the gate has refused. An action that changes verdicts updates it.
        drawn: A mask of the rows that were drawn at `rate`, or None if none was.
        batches: The rows that went to the physics.
        audits: How many accepted rows the physics has checked.
        violations: How many of those missed the tolerance.
        failed: Whether the audits did not pass, so that the physics has finished the call.
        collecting: Whether the physics' rows are wanted.
        collected: Those rows. What is in this list when the pipeline ends is stored.
    """

    def __init__(
        self,
        physics: Physics,
        layout: LayoutTransform,
        workspace: Workspace,
        backends: Backends,
        correction: Correction | None,
        balancer: LoadBalancer | None,
        began: int,
    ) -> None:
        self.physics, self.layout, self.workspace = physics, layout, workspace
        self.backends, self.correction, self.balancer = backends, correction, balancer
        self.began = began  # in ns since 1970
        self.answers: list[Values] = []
        self.verdicts: Values = _NO_ROWS
        self.scores: Values = _NO_ROWS
        self.drawn: Values | None = None
        self.batches: list[Batch] = []
        self.whole = Batch(None, layout.fields, None)  # for a call without a model
        self.collected: list[Rows] = []

    @property
    def predict_seconds(self) -> float:
        """What the model and its gate have taken."""
        return self.predict_ns / 1e9

    @property
    def physics_seconds(self) -> float:
        """What the physics has taken so far."""
        return self.physics_ns / 1e9


Action = Callable[[EvalContext], None]


class Pipeline:
    """Actions, run in order.

    Args:
        actions: Functions of an `EvalContext`. `ams.executor.actions` has the usual ones.
    """

    def __init__(self, *actions: Action) -> None:
        self.actions = actions

    def run(self, context: EvalContext) -> None:
        """Take one call through all the actions."""
        for action in self.actions:
            action(context)


class Policy(Protocol):
    """Puts the actions together. An executor takes one as `policy=`."""

    def make_pipeline(self, *, with_model: bool) -> Pipeline:
        """The steps of a call that has a model, or of one that has none."""
