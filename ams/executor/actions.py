"""The core's steps as `Action`s. core/csrc/executor/call.c has what each one does."""

from operator import methodcaller

from ams.core import binding
from ams.executor.pipeline import Action, Pipeline

_ACTIONS: dict[str, Action] = {name: methodcaller("step", name) for name in binding.STEPS}

predict = _ACTIONS["predict"]
correct = _ACTIONS["correct"]
draw_audits = _ACTIONS["draw_audits"]
pack = _ACTIONS["pack"]
run_physics = _ACTIONS["run_physics"]
judge_audits = _ACTIONS["judge_audits"]
help_team = _ACTIONS["help_team"]
scatter = _ACTIONS["scatter"]
collect = _ACTIONS["collect"]
physics_alone: Action = methodcaller("step", "physics_alone")


class DefaultPolicy:
    """The `Policy` of every executor that is not given another: all the steps, in their order."""

    def make_pipeline(self, *, with_model: bool) -> Pipeline:
        """The steps of a call that has a model, or of one that has none."""
        return Pipeline(*_ACTIONS.values()) if with_model else Pipeline(physics_alone)
