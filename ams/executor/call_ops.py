"""The array operations of a call's steps, for NumPy arrays of any dtype and for torch tensors.

The core calls these functions by name, and makes every decision. `CallOps` in
core/csrc/executor/call_state.h says what each must do, and native.c has the same for plain floats.
"""

import math
import time
from functools import partial

import numpy as np

from ams.arrays import Array, Values, column_spans
from ams.core.binding import DRAWN
from ams.data.rows import PROVENANCE, Reason, Rows
from ams.executor.backends import SmoothBackend
from ams.executor.callback import check_callback
from ams.executor.config import RefusedRows
from ams.executor.layout import TensorBundle
from ams.executor.pipeline import Batch, EvalContext

_ACCEPTED = Reason.ACCEPTED.value
_WANTED_ROWS, _OTHER_ROWS, _ALL_ROWS = range(3)  # `BatchKind`
_KINDS = ("ins", "inouts", "outs")


def predict(call: EvalContext) -> None:
    assert call.serving
    fields, ops = call.layout.fields, call.layout.ops
    backend = (
        SmoothBackend(call.serving.model) if call.smooth else call.backends.find(call.serving, ops)
    )
    call.answers, call.verdicts, call.scores, call.misses = ops.predict(
        call.workspace, backend, fields.inputs, fields.outputs, call.threshold
    )


def exclude(call: EvalContext, boxes: bytes, count: int) -> None:
    ops = call.layout.ops
    for low, high in ops.take(np.frombuffer(boxes).reshape(count, 2, -1).copy()):
        inside = ops.rows_of(call.verdicts == _ACCEPTED)
        for field, span in column_spans(call.layout.fields.inputs):
            values = field[inside].reshape(len(inside), span.stop - span.start)
            inside = inside[((values >= low[span]) & (values <= high[span])).all(1)]
        call.verdicts[inside], call.scores[inside] = Reason.UNCERTAIN.value, math.inf
        call.misses, call.excluded = call.misses + len(inside), call.excluded + len(inside)


def correct(call: EvalContext) -> None:
    assert call.correction
    layout = call.layout
    index = layout.ops.rows_of(call.verdicts == _ACCEPTED)
    inputs = [field[index] for field in layout.fields.inputs]
    outputs = [answer[index] for answer in call.answers]
    outs, ins = len(layout.fields.outs), len(layout.fields.ins)
    before = TensorBundle(inputs[:ins], inputs[ins:], outputs[:outs])
    after = TensorBundle(inputs[:ins], outputs[outs:], outputs[:outs])
    if layout.adapters:
        before, after = layout.to_user(before), layout.to_user(after)
    if isinstance(refused := call.correction(before.inputs, after.outputs), RefusedRows):
        call.verdicts[index[list(refused)]] = Reason.NOT_FINITE.value
    for answer, output in zip(call.answers, outputs, strict=True):
        answer[index] = output
        not_finite = index[~(abs(output.reshape(len(index), -1) * 1.0) < math.inf).all(1)]
        call.verdicts[not_finite] = Reason.NOT_FINITE.value
    call.misses = len(layout.ops.rows_of(call.verdicts))


def mark_drawn(call: EvalContext, rows: bytes) -> None:
    call.drawn = call.layout.ops.mask(np.frombuffer(rows, np.intp).copy(), call.rows)


def pack(
    call: EvalContext, kind: int, needs_inputs: bool
) -> tuple[int, Array | None, Array | None]:
    """Returns the batch's size, and on the host its verdicts and its inputs."""
    ops, workspace, verdicts = call.layout.ops, call.workspace, None
    if kind == _ALL_ROWS:
        batch, count = call.whole, call.rows
    else:
        marked = call.verdicts + 0  # a copy
        if call.drawn is not None:
            marked[call.drawn] |= DRAWN
        index = ops.rows_of(marked if kind == _WANTED_ROWS else marked == _ACCEPTED)
        if not (count := len(index)):
            return 0, None, None
        call.batches.append(batch := Batch(index, _gather(call, index, kind), None))
        verdicts = ops.fetch(workspace, marked[index])
    if needs_inputs:
        batch.inputs = ops.matrix(workspace, batch.fields.inputs)
    return count, verdicts, _as_doubles(batch.inputs)


def run_physics(call: EvalContext, kind: int) -> None:
    fields = _batch(call, kind).fields
    if not call.balancer:
        _compute(call, fields)
        return
    ops, written = call.layout.ops, len(fields.ins)
    rows = [ops.fetch(call.workspace, field) for field in fields.all]  # ranks meet on the host
    call.balancer.share(rows, written, partial(_compute_shared, call))
    for field, computed in zip(fields.all[written:], rows[written:], strict=True):
        if computed is not field:
            field[...] = ops.take(computed)


def fetch_results(
    call: EvalContext, kind: int, needs_predictions: bool, needs_scores: bool
) -> tuple[Array | None, Array | None, Array | None]:
    """Returns, on the host, the batch's outputs, predictions and scores."""
    batch, ops, workspace = _batch(call, kind), call.layout.ops, call.workspace
    batch.outputs, predicted, scores = ops.matrix(workspace, batch.fields.outputs), None, None
    if needs_predictions:
        predicted = ops.matrix(workspace, [answer[batch.index] for answer in call.answers])
    if needs_scores:
        scores = ops.fetch(workspace, call.scores[batch.index])
    return _as_doubles(batch.outputs), _as_doubles(predicted), scores


def help_other_ranks(call: EvalContext) -> None:
    assert call.balancer
    call.balancer.help(len(call.layout.fields.ins), partial(_compute_shared, call))


def replace_results(call: EvalContext, rows: bytes, values: bytes) -> None:
    index = np.frombuffer(rows, np.intp)
    matrix = np.frombuffer(values).reshape(len(index), -1)
    for field, span in column_spans(call.batches[0].fields.outputs):
        part = matrix[:, span].reshape(len(index), *field.shape[1:])
        field[index] = part if field.dtype.kind == "f" else np.rint(part)


def scatter(call: EvalContext) -> None:
    for batch in call.batches:
        for answer, computed in zip(call.answers, batch.fields.outputs, strict=True):
            answer[batch.index] = computed
    call.layout.write_back(call.answers or call.layout.fields.outputs)
    if call.batches[1:]:  # a second copy of nearly all rows is not worth keeping
        given = call.layout.fields
        for name, fields in zip(_KINDS, (given.ins, given.inouts, given.outs), strict=True):
            for i in range(len(fields)):
                call.workspace.release((f"recomputed {name}", i))


def keep_rows(call: EvalContext, kind: int, provenance: bytes) -> None:
    batch = _batch(call, kind)
    assert batch.inputs is not None and batch.outputs is not None
    records = np.frombuffer(bytearray(provenance), PROVENANCE)
    call.collected.append(Rows(batch.inputs, batch.outputs, records))


def _as_doubles(matrix: Array | None) -> Array | None:
    """A matrix as the core takes it."""
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        return None if matrix is None else np.ascontiguousarray(matrix, np.float64)


def _batch(call: EvalContext, kind: int) -> Batch:
    return call.whole if kind == _ALL_ROWS else call.batches[kind]


def _gather(call: EvalContext, index: Values, kind: int) -> TensorBundle:
    """The outs are gathered too, since the physics may leave some of their values as they were."""
    given, ops, packed = call.layout.fields, call.layout.ops, []
    for name, sources in zip(_KINDS, (given.ins, given.inouts, given.outs), strict=True):
        for i, field in enumerate(sources):
            key = f"recomputed {name}" if kind == _OTHER_ROWS else name, i
            packed.append(ops.buffer(call.workspace, key, len(index), field))
            packed[-1][...] = field[index]
    return given.like(packed)


def _compute_shared(call: EvalContext, rows: list[Array]) -> None:
    """Run the physics on rows of several ranks, which are on the host."""
    given, ops, workspace = call.layout.fields, call.layout.ops, call.workspace
    fields = []
    for i, (array, like) in enumerate(zip(rows, given.all, strict=True)):
        fields.append(ops.buffer(workspace, ("shared", i), len(array), like))
        fields[-1][...] = ops.take(array)
    _compute(call, given.like(fields))
    for i in range(len(given.ins), len(rows)):
        rows[i][...] = ops.fetch(workspace, fields[i])


def _compute(call: EvalContext, packed: TensorBundle) -> None:
    layout = call.layout
    fields = layout.to_user(packed) if layout.adapters else packed
    ins, inouts, outs = fields.ins[:], fields.inouts[:], fields.outs[:]
    began = time.perf_counter_ns()
    result = call.physics(ins, inouts, outs)
    layout.ops.finish()
    call.physics_ns += time.perf_counter_ns() - began
    check_callback(result, layout.ops, packed.outputs, fields.inouts + fields.outs, inouts, outs)
