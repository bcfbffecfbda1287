"""The default pipeline in C, for a native model and plain float arrays on the host.

It takes the steps of `actions.py` in their order, and the tests hold it to the same results.
"""

from time import perf_counter, time_ns
from typing import TYPE_CHECKING

import numpy as np

from ams.domain.rows import PROVENANCE, Rows
from ams.domain.schema import Schema
from ams.executor.callback import check_callback
from ams.executor.pipeline import Outcome, Physics
from ams.executor.place import HOST
from ams.executor.serving import Serving
from ams.memory.workspace import Key, Workspace

if TYPE_CHECKING:
    from ams.inference._kernel import FusedCall, Kernel


class Fusion:
    """What the fused calls of one domain share."""

    def __init__(self, schema: Schema) -> None:
        from ams.inference import _kernel

        kinds = {"ins": schema.ins, "inouts": schema.inouts, "outs": schema.outs}
        self.shapes = tuple(tuple(field.shape for field in fields) for fields in kinds.values())
        self.fuse, self.kernel_type, self._spare = _kernel.fuse, _kernel.Kernel, _kernel.SPARE_ROWS
        self._room: list[tuple[Key, int]] = [("notes", 13), ("answers", 8 * schema.n_outputs)]
        self._packed: list[tuple[Key, int]] = [
            ((kind, i), 8 * field.width)
            for kind, fields in kinds.items()
            for i, field in enumerate(fields)
        ]
        self._ins, self._inputs = len(schema.ins), len(schema.ins) + len(schema.inouts)

    def run(
        self,
        call: "FusedCall",
        physics: Physics,
        serving: Serving,
        kernel: "Kernel",
        workspace: Workspace,
        collecting: bool,
    ) -> Outcome:
        began, rows, rate, seed = perf_counter(), call.rows, 0.0, 0
        room = workspace.group("room", self._room, rows + self._spare)
        threshold = serving.threshold
        misses = call.predict(kernel, threshold, room)
        excluded = 0 if (boxes := serving.boxes) is None else call.exclude(boxes)
        predicted, misses = perf_counter(), misses + excluded
        if audits := serving.audits:
            with audits.lock:
                rate, seed = audits.auditor.next_rate(rows, misses), audits.seeds.getrandbits(64)
        outcome = Outcome(rows, serving, misses, (), rate, threshold)
        outcome.predict_seconds, outcome.excluded = predicted - began, excluded

        if (misses or rate) and (count := call.choose(misses, rate, seed)):
            outcome.reasons, when = call.tally, time_ns() if collecting else 0
            self._compute(call, count, physics, workspace, outcome, when)
            if outcome.failed and (count := call.choose_rest()):
                self._compute(call, count, physics, workspace, outcome, when)
                for key, _ in self._packed:  # room for nearly all rows is not worth keeping
                    workspace.release(key)
            if outcome.compared:
                outcome.steer()
        call.write_back()
        return outcome

    def _compute(
        self,
        call: "FusedCall",
        count: int,
        physics: Physics,
        workspace: Workspace,
        outcome: Outcome,
        when: int,
    ) -> None:
        """One batch. It is collected if `when` is the time of the call."""
        serving, a, b = outcome.serving, self._ins, self._inputs
        assert serving
        fields = call.pack(workspace.group("packed", self._packed, count))
        inputs = call.matrix(False) if when or serving.adaptation else None
        ins, inouts, outs, written = fields[:a], fields[a:b], fields[b:], fields[a:]
        began = perf_counter()
        result = physics(ins, inouts, outs)
        outcome.physics_seconds += perf_counter() - began
        check_callback(result, HOST, written, written, inouts, outs)
        if serving.audits and call.tally[0]:
            outcome.weigh(*call.judge(serving.audits.bounds))
        if serving.audits and serving.adaptation and inputs is not None:
            outcome.compared.append((call.compare(serving.audits.bounds), inputs))
        call.scatter()
        if inputs is None or not (when or serving.remembers):
            return
        outputs = call.matrix(True)
        if serving.remembers:
            serving.remember(inputs, outputs)
        if when:
            story = call.provenance(when, serving.offer.version, outcome.rate, outcome.failed)
            provenance = np.frombuffer(story, PROVENANCE)
            outcome.collected.append(Rows(inputs, outputs, provenance))
