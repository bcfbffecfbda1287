"""The steps of one call, in the order in which they run.

With a model, answers gather in the workspace and reach the caller's arrays only in `scatter`.
So outputs may alias inputs, a failed audit can be made good, and physics that raises leaves
every field as it was.
"""

import math
import time
from functools import partial

import numpy as np

from ams.arrays import Array, Values, column_spans
from ams.domain.rows import Reason, Rows, whole_call
from ams.executor.callback import check_callback
from ams.executor.layout import TensorBundle
from ams.executor.pipeline import Batch, EvalContext, Pipeline
from ams.executor.place import HOST
from ams.floats import quiet_floats

_ACCEPTED = Reason.ACCEPTED.value
_PACKED = ("ins", "inouts", "outs")
_RECOMPUTED = tuple(f"recomputed {kind}" for kind in _PACKED)


class DefaultPolicy:
    """The `Policy` of every executor that is not given another."""

    def make_pipeline(self, *, with_model: bool) -> Pipeline:
        if not with_model:
            return Pipeline(physics_alone)
        return Pipeline(
            predict,
            correct,
            draw_audits,
            pack,
            run_physics,
            judge_audits,
            help_team,
            scatter,
            collect,
        )


def physics_alone(call: EvalContext) -> None:
    """Without a model, the physics works on the caller's own arrays."""
    fields, place = call.layout.fields, call.layout.place
    inputs = place.matrix(call.workspace, fields.inputs) if call.collecting else None
    _callback(call, fields)
    if inputs is not None:
        provenance = whole_call(len(inputs), call.began, Reason.NO_MODEL)
        outputs = place.matrix(call.workspace, fields.outputs)
        call.collected.append(Rows(inputs, outputs, provenance))
    call.layout.write_back(fields.outputs)


def predict(call: EvalContext) -> None:
    """Run the model and its gate on every row."""
    assert call.serving
    fields, place, began = call.layout.fields, call.layout.place, time.perf_counter()
    call.threshold = call.serving.threshold
    call.answers, call.verdicts, call.scores, call.misses = place.predict(
        call.workspace,
        call.serving.offer.backend if place is HOST else call.serving.backend_at(place),
        fields.inputs,
        fields.outputs,
        call.threshold,
    )
    if (boxes := call.serving.boxes) is not None:
        _exclude(call, boxes)
    call.predict_seconds = time.perf_counter() - began


def _exclude(call: EvalContext, boxes: Array) -> None:
    """Make the accepted rows in exclusion zones uncertain, with an infinite score."""
    place = call.layout.place
    for low, high in place.take(boxes):
        inside = place.rows_of(call.verdicts == _ACCEPTED)
        for field, span in column_spans(call.layout.fields.inputs):
            values = field[inside].reshape(len(inside), span.stop - span.start)
            inside = inside[((values >= low[span]) & (values <= high[span])).all(1)]
        call.verdicts[inside], call.scores[inside] = Reason.UNCERTAIN.value, math.inf
        call.misses, call.excluded = call.misses + len(inside), call.excluded + len(inside)


def correct(call: EvalContext) -> None:
    """Let the user's hook restore invariants in the accepted rows, before the audits see them."""
    assert call.serving
    layout = call.layout
    if not (hook := call.serving.correct) or call.misses == layout.rows:
        return
    index = layout.place.rows_of(call.verdicts == _ACCEPTED)
    inputs = [field[index] for field in layout.fields.inputs]
    outputs = [answer[index] for answer in call.answers]
    outs, ins = len(layout.fields.outs), len(layout.fields.ins)
    before = TensorBundle(inputs[:ins], inputs[ins:], outputs[:outs])
    after = TensorBundle(inputs[:ins], outputs[outs:], outputs[:outs])
    if layout.guises:
        before, after = layout.dress(before), layout.dress(after)
    hook(before.inputs, after.outputs)
    for answer, output in zip(call.answers, outputs, strict=True):
        answer[index] = output
        spoilt = index[~(abs(output.reshape(len(index), -1) * 1.0) < math.inf).all(1)]
        call.verdicts[spoilt] = Reason.NOT_FINITE.value
    call.misses = len(layout.place.rows_of(call.verdicts))


def draw_audits(call: EvalContext) -> None:
    """Draw rows at random, whatever the gate said. Those that it accepted are the audits."""
    assert call.serving
    if audits := call.serving.audits:
        with audits.lock:
            call.rate = audits.auditor.next_rate(call.rows, call.misses)
            call.drawn = call.layout.place.draw(audits.random, call.rows, call.rate)


def pack(call: EvalContext) -> None:
    """Gather the misses and the audits, if there are any, into one batch."""
    wanted = call.drawn
    if call.misses:
        call.reasons = call.layout.place.tally(call.verdicts)
        wanted = call.verdicts if wanted is None else wanted | (call.verdicts != _ACCEPTED)
    if wanted is not None and len(index := call.layout.place.rows_of(wanted)):
        call.batches.append(_gather(call, index, _PACKED))


def run_physics(call: EvalContext) -> None:
    """The one callback of an ordinary call."""
    if call.batches:
        _callback(call, call.batches[0].fields)


def judge_audits(call: EvalContext) -> None:
    """Compare the predictions with the physics, and let the model's threshold and correction learn.

    If the audits do not pass, the physics finishes the call.
    """
    _weigh_audits(call)
    _adapt(call)


def _weigh_audits(call: EvalContext) -> None:
    assert call.serving
    audits = call.serving.audits
    if not (audits and call.batches):
        return
    batch, place = call.batches[0], call.layout.place
    audited = place.rows_of(call.verdicts[batch.index] == _ACCEPTED)
    if not len(audited):
        return
    rows = batch.index[audited]
    predicted = [answer[rows] for answer in call.answers]
    computed = [field[audited] for field in batch.fields.outputs]
    inputs = [field[rows] for field in call.layout.fields.inputs]
    parts = [place.matrix(call.workspace, fields) for fields in (inputs, predicted, computed)]
    with quiet_floats():
        call.weigh(audits.tolerance.judge(*parts[1:])[1], np.hstack(parts, dtype=np.float64))
    if call.failed:
        rest = place.rows_beside(batch.index, call.layout.rows)
        if len(rest):
            call.batches.append(_gather(call, rest, _RECOMPUTED))
            _callback(call, call.batches[1].fields)
            given = call.layout.fields  # a second copy of nearly all of it is not worth keeping
            for name, fields in zip(
                _RECOMPUTED, (given.ins, given.inouts, given.outs), strict=True
            ):
                for i in range(len(fields)):
                    call.workspace.release((name, i))


def _adapt(call: EvalContext) -> None:
    assert call.serving
    serving, place = call.serving, call.layout.place
    if serving.adaptation and call.batches:
        call.compared = [_compare(call, batch) for batch in call.batches]
        call.steer()
    for batch in call.batches:
        if serving.remembers and batch.inputs is not None and place is HOST:
            serving.remember(batch.inputs, place.matrix(call.workspace, batch.fields.outputs))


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
    version, place, workspace = call.serving.offer.version, call.layout.place, call.workspace
    for batch in call.batches:
        if batch.inputs is None or not call.collecting:
            continue
        provenance = whole_call(len(batch.index), call.began, Reason.FAILED_AUDIT, version)
        if batch is call.batches[0]:
            provenance["reason"] = reasons = place.fetch(workspace, call.verdicts[batch.index])
        if not call.failed:
            provenance["probability"][reasons == _ACCEPTED] = call.rate
            drawn = call.drawn
            provenance["drawn"] = 0 if drawn is None else place.fetch(workspace, drawn[batch.index])
        outputs = place.matrix(workspace, batch.fields.outputs)
        call.collected.append(Rows(batch.inputs, outputs, provenance))


def _compare(call: EvalContext, batch: Batch) -> tuple[Array, Array]:
    """The batch as `Comparison.rows` describes it, and its inputs."""
    assert call.serving and call.serving.audits and batch.inputs is not None
    place, workspace = call.layout.place, call.workspace
    predicted, tolerance = [x[batch.index] for x in call.answers], call.serving.audits.tolerance
    errors = place.errors(workspace, tolerance, predicted, batch.fields.outputs)
    verdicts, scores = (
        place.fetch(workspace, x[batch.index]) for x in (call.verdicts, call.scores)
    )
    scored = (verdicts == _ACCEPTED) | (verdicts == Reason.UNCERTAIN)
    with quiet_floats():
        errors = np.where(np.isnan(errors), np.inf, errors)
        columns = np.where(scored, scores, np.nan), np.where(scored, errors, 0)
        return np.stack(columns, axis=1, dtype=np.float64), batch.inputs


def _gather(call: EvalContext, index: Values, names: tuple[str, ...]) -> Batch:
    given, place, workspace = call.layout.fields, call.layout.place, call.workspace
    fields, rows = TensorBundle([], [], []), len(index)
    for name, sources, packed in (
        (names[0], given.ins, fields.ins),
        (names[1], given.inouts, fields.inouts),
        (names[2], given.outs, fields.outs),
    ):
        for i, field in enumerate(sources):
            buffer = place.buffer(workspace, (name, i), rows, field)
            buffer[...] = field[index]
            packed.append(buffer)
    kept = call.collecting or (call.serving and call.serving.adaptation)
    return Batch(index, fields, place.matrix(workspace, fields.inputs) if kept else None)


def _callback(call: EvalContext, fields: TensorBundle) -> None:
    if not call.team:
        _compute(call, fields)
        return
    place, written = call.layout.place, len(fields.ins)
    rows = [place.fetch(call.workspace, field) for field in fields.all]  # ranks meet on the host
    call.team.share(rows, written, partial(_compute_shared, call))
    for field, computed in zip(fields.all[written:], rows[written:], strict=True):
        if computed is not field:
            field[...] = place.take(computed)


def _compute_shared(call: EvalContext, rows: list[Array]) -> None:
    given, place, workspace = call.layout.fields, call.layout.place, call.workspace
    fields = []
    for i, (array, like) in enumerate(zip(rows, given.all, strict=True)):
        fields.append(place.buffer(workspace, ("shared", i), len(array), like))
        fields[-1][...] = place.take(array)
    _compute(call, given.like(fields))
    for i in range(len(given.ins), len(rows)):
        rows[i][...] = place.fetch(workspace, fields[i])


def _compute(call: EvalContext, fields: TensorBundle) -> None:
    layout, packed = call.layout, fields
    if layout.guises:
        fields = layout.dress(fields)
    ins, inouts, outs = fields.ins[:], fields.inouts[:], fields.outs[:]
    began = time.perf_counter()
    result = call.physics(ins, inouts, outs)
    if layout.guises:
        layout.place.finish()
    call.physics_seconds += time.perf_counter() - began
    check_callback(result, layout.place, packed.outputs, fields.inouts + fields.outs, inouts, outs)
