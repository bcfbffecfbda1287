"""The steps of one call, in the order in which they run.

With a model, answers gather in the workspace and reach the caller's arrays only in `scatter`.
So outputs may alias inputs, a failed audit can be made good, and physics that raises leaves
every field as it was.
"""

import logging
import time
from functools import cache, partial

import numpy as np

from ams.arrays import KERNEL_TYPES, Array, as_columns, join
from ams.domain.rows import Reason, Rows, whole_call
from ams.errors import InputError
from ams.executor.layout import TensorBundle
from ams.executor.pipeline import Batch, EvalContext, Pipeline
from ams.floats import quiet_floats

log = logging.getLogger(__name__)

_UINT8, _FLOAT32, _FLOAT64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)


class DefaultPolicy:
    """The `Policy` of every executor that is not given another."""

    def make_pipeline(self, *, with_model: bool) -> Pipeline:
        if not with_model:
            return Pipeline(physics_alone)
        return Pipeline(
            predict, draw_audits, pack, run_physics, judge_audits, help_team, scatter, collect
        )


def physics_alone(call: EvalContext) -> None:
    """Without a model, the physics works on the caller's own arrays."""
    fields = call.layout.fields
    inputs = join(fields.inputs) if call.collecting else None
    _callback(call, fields)
    if inputs is not None:
        provenance = whole_call(len(inputs), call.began, Reason.NO_MODEL)
        call.collected.append(Rows(inputs, join(fields.outputs), provenance))
    call.layout.write_back(fields.outputs)


def predict(call: EvalContext) -> None:
    """Run the model and its gate on every row."""
    assert call.serving
    fields, rows, workspace = call.layout.fields, call.layout.rows, call.workspace
    outputs = fields.outputs
    call.verdicts = workspace.array("verdicts", (rows,), _UINT8)
    call.answers = [
        workspace.array(i, f.shape, f.dtype if f.dtype in KERNEL_TYPES else _FLOAT64)
        for i, f in enumerate(outputs)
    ]
    call.misses = call.serving.offer.backend.predict(
        [_for_kernel(field) for field in fields.inputs],
        [_for_kernel(answer) for answer in call.answers],
        call.serving.threshold,
        call.verdicts,
        workspace.array("scores", (rows,), _FLOAT32),
    )
    for i, field in enumerate(outputs):
        if field.dtype not in KERNEL_TYPES:
            call.answers[i] = _converted(call.answers[i], field)


def draw_audits(call: EvalContext) -> None:
    """Draw rows at random, whatever the gate said. Those that it accepted are the audits."""
    assert call.serving
    if audits := call.serving.audits:
        rows = call.layout.rows
        with audits.lock:
            call.rate = audits.auditor.rate(rows)
            audits.auditor.saw(rows, call.misses)
            call.drawn = audits.random.random(rows) < call.rate


def pack(call: EvalContext) -> None:
    """Gather the misses and the audits, if there are any, into one batch."""
    wanted = call.drawn
    if call.misses:
        wanted = call.verdicts if wanted is None else wanted | (call.verdicts != Reason.ACCEPTED)
    if wanted is not None and len(index := wanted.nonzero()[0]):
        call.batches.append(_gather(call, index))


def run_physics(call: EvalContext) -> None:
    """The one callback of an ordinary call."""
    if call.batches:
        _callback(call, call.batches[0].fields)


def judge_audits(call: EvalContext) -> None:
    """Compare the audits. If the model has gone wrong, finish the call with the physics."""
    assert call.serving
    audits = call.serving.audits
    if not (audits and call.batches):
        return
    batch = call.batches[0]
    audited = (call.verdicts[batch.index] == Reason.ACCEPTED).nonzero()[0]
    if not len(audited):
        return
    rows = batch.index[audited]
    predicted = join([answer[rows] for answer in call.answers])
    computed = join([field[audited] for field in batch.fields.outputs])
    call.audits = len(audited)
    call.violations = int(audits.tolerance.exceeded(predicted, computed).any(axis=1).sum())
    with audits.lock:
        call.failed = not audits.auditor.passes(call.audits, call.violations)
    if call.failed:
        call.serving.withdraw(call.audits, call.violations)
        rest = np.delete(np.arange(call.layout.rows), batch.index)
        if len(rest):
            call.batches.append(_gather(call, rest))
            _callback(call, call.batches[1].fields)


def help_team(call: EvalContext) -> None:
    """With balancing, compute for the ranks that still have rows."""
    if call.team:
        call.team.help(len(call.layout.fields.ins), partial(_compute_shared, call))


def scatter(call: EvalContext) -> None:
    """Put the physics' rows among the predictions, and hand all to the caller."""
    for batch in call.batches:
        for answer, computed in zip(call.answers, batch.fields.outputs, strict=True):
            answer[batch.index] = computed
    call.layout.write_back(call.answers)


def collect(call: EvalContext) -> None:
    """Keep every row that the physics computed, with why and at what odds."""
    assert call.serving
    version = call.serving.offer.version
    for batch in call.batches:
        if batch.inputs is None:
            continue
        provenance = whole_call(len(batch.index), call.began, Reason.FAILED_AUDIT, version)
        if batch is call.batches[0]:
            provenance["reason"] = reasons = call.verdicts[batch.index]
        if not call.failed:
            provenance["probability"][reasons == Reason.ACCEPTED] = call.rate
            provenance["drawn"] = 0 if call.drawn is None else call.drawn[batch.index]
        call.collected.append(Rows(batch.inputs, join(batch.fields.outputs), provenance))


def _gather(call: EvalContext, index: Array) -> Batch:
    def packed(kind: str, fields: list[Array]) -> list[Array]:
        buffers = []
        for i, field in enumerate(fields):
            key = (kind, i, len(call.batches))
            buffers.append(call.workspace.array(key, (len(index), *field.shape[1:]), field.dtype))
            buffers[-1][...] = field[index]
        return buffers

    given = call.layout.fields
    fields = TensorBundle(
        packed("ins", given.ins), packed("inouts", given.inouts), packed("outs", given.outs)
    )
    return Batch(index, fields, join(fields.inputs) if call.collecting else None)


def _callback(call: EvalContext, fields: TensorBundle) -> None:
    if call.team:
        call.team.share(fields.all, len(fields.ins), partial(_compute_shared, call))
    else:
        _compute(call, fields)


def _compute_shared(call: EvalContext, fields: list[Array]) -> None:
    _compute(call, call.layout.fields.like(fields))


def _compute(call: EvalContext, fields: TensorBundle) -> None:
    ins, inouts, outs = fields.ins[:], fields.inouts[:], fields.outs[:]
    began = time.perf_counter()
    result = call.physics(ins, inouts, outs)
    call.physics_seconds += time.perf_counter() - began
    if isinstance(result, np.ndarray) and not any(
        np.may_share_memory(result, field) for field in fields.outputs
    ):
        _warn_of_result()
    for kind, passed, returned in (("inouts", fields.inouts, inouts), ("outs", fields.outs, outs)):
        for i, (before, after) in enumerate(zip(passed, returned, strict=False)):
            if after is not before:
                raise InputError(
                    f"the physics replaced {kind}[{i}], but must write into it: "
                    f"{kind}[{i}][...] = result"
                )


@cache
def _warn_of_result() -> None:
    log.warning("the physics returned an array, which is ignored: it must write into its outputs")


def _for_kernel(field: Array) -> Array:
    if field.dtype not in KERNEL_TYPES:
        field = field.astype(np.float64)
    return field if field.ndim <= 2 else as_columns(field)


def _converted(values: Array, like: Array) -> Array:
    """Predictions in the dtype of an integer, boolean or byte-swapped field."""
    with quiet_floats():
        if like.dtype.kind == "b":
            return values > 0.5
        if like.dtype.kind != "f":
            limits = np.iinfo(like.dtype)
            values = np.clip(np.rint(values), limits.min, np.nextafter(limits.max + 1.0, 0))
        return values.astype(like.dtype)
