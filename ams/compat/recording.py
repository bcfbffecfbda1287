"""Copies the rows of each call to a rank's file."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ams.compat.rank_files import RankFile
from ams.executor.actions import DefaultPolicy
from ams.executor.pipeline import EvalContext, Pipeline


@dataclass(frozen=True)
class Recording:
    """A `Policy`. The file gets the rows that the physics computed, or with `debug` all rows."""

    file: RankFile
    debug: bool

    def make_pipeline(self, *, with_model: bool) -> Pipeline:
        steps = DefaultPolicy().make_pipeline(with_model=with_model)
        return Pipeline(partial(self._all_rows if self.debug else self._computed_rows, steps))

    def _computed_rows(self, steps: Pipeline, call: EvalContext) -> None:
        for_store, call.collecting = call.collecting, True
        steps.run(call)
        for rows in call.collected:
            self.file.add(rows.inputs, rows.outputs)
        if not for_store:
            call.collected.clear()

    def _all_rows(self, steps: Pipeline, call: EvalContext) -> None:
        layout, workspace = call.layout, call.workspace
        inputs = layout.ops.matrix(workspace, layout.fields.inputs)
        steps.run(call)
        outputs = layout.ops.matrix(workspace, call.answers or layout.fields.outputs)
        answered = np.full(layout.rows, call.serving is not None, np.uint8)
        for batch in call.batches:
            answered[layout.ops.fetch(workspace, batch.index)] = 0
        self.file.add(inputs, outputs, answered)
