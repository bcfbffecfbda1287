"""Builds the built-in model: its transforms, networks, constraints and uncertainty score."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.tolerance import Tolerance
from ams.model.card import Card, TrainingRecord
from ams.model.network import MAX_COUNTEREXAMPLES, Ensemble, Gate, Layer, Model
from ams.model.reference import features, forward
from ams_train.calibration import ModelErrors
from ams_train.classes import exact_for_classes
from ams_train.constraints import describe_bounds, describe_laws, find_constraints
from ams_train.data_split import DataSplit, TrainingTask
from ams_train.fitting import FitProgress, fit
from ams_train.gate import fit_gate
from ams_train.sizing import LEAST_TRAINING_ROWS
from ams_train.transforms import input_errors

# In scales of the inputs. An ensemble's members disagree on new states, so its box need only keep
# out those far away.
_ENSEMBLE_BOX_MARGIN = 1.0
_ROUNDING_MARGIN = 0.15
_BADLY_WRONG = 10  # tolerances
_CHUNK_VALUES = 1 << 20


def make_surrogate(
    task: TrainingTask,
    split: DataSplit,
    random: np.random.Generator,
    resumed: Mapping[int, FitProgress] = {},
    on_progress: Callable[[FitProgress], None] = lambda progress: None,
) -> Model:
    """Fit a model, not yet calibrated. The training rows must already be subsampled."""

    def report(progress: FitProgress) -> None:
        on_progress(replace(progress, held_from=split.held_from))

    # A checkpoint from a later split has trained on rows that are now held out.
    resumed = {m: each for m, each in resumed.items() if each.held_from <= split.held_from}
    training, schema = split.training, task.schema
    tolerance = exact_for_classes(task.tolerance, training.outputs, schema)
    task = replace(task, tolerance=tolerance)
    fitted = fit(training, task, random, resumed, report)
    (layers, *others), feedback = map(tuple, fitted.members), fitted.feedback

    held_out = split.held_out
    answered = np.flatnonzero(np.isfinite(held_out.outputs).all(axis=1))
    seen = Rows.concatenate([training, held_out[answered]])
    margin = _ENSEMBLE_BOX_MARGIN if others else split.margins.box_margin
    slack = input_errors(np.abs(seen.inputs).min(axis=0, keepdims=True), tolerance, feedback)[0]
    transforms = fitted.transforms.bounded(seen.inputs, margin, slack)
    constraints = find_constraints(seen, schema, tolerance, transforms.outputs, feedback)
    record = TrainingRecord(
        held_from=split.held_from,
        last_call=int(max(part.provenance["call"].max() for part in (training, held_out))),
        box_margin=margin,
        underfit=fitted.underfit,
        curve=tuple((step, float(f"{error:.3g}")) for step, error in fitted.curve),
        feedback=tuple(feedback.tolist()),
    )
    card = Card(
        training_rows=len(training),
        training=record,
        laws=describe_laws(constraints, schema, feedback) if constraints else (),
        bounds=describe_bounds(constraints, schema) if constraints else (),
    )
    ensemble = gate = None
    if others:
        architecture = fitted.architecture
        ensemble = Ensemble(others[0], architecture.neighbours, stencil=architecture.stencil)
    else:  # the error estimator is fitted to the whole model, which needs a placeholder gate
        blank = Layer(np.zeros_like(layers[-1].weight[:1]), np.zeros(1, np.float32))
        gate = Gate((blank,), blank, 1, 0)
    columns = transforms.inputs, transforms.outputs
    model = Model(schema, *columns, layers, gate, None, tolerance, card, ensemble, constraints)
    if not ensemble:
        model = replace(model, gate=_fit_error_estimator(task, model, split, random))
    return replace(model, counterexamples=_counterexamples(model, tolerance, split))


def _counterexamples(model: Model, tolerance: Tolerance, split: DataSplit) -> Array | None:
    """The worst rows whose error is far beyond the tolerance although their score is low."""
    found, step = [], max(1, _CHUNK_VALUES // (model.schema.n_inputs + model.schema.n_outputs))
    for rows in (split.held_out, split.undefined, split.training):
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            measured = ModelErrors.of(model, chunk, tolerance)
            bad = (measured.scores < 0) & (measured.worst > _BADLY_WRONG)
            found.append(np.column_stack([chunk.inputs[bad], measured.worst[bad]]))
    table = np.concatenate(found)
    worst = np.argsort(-table[:, -1], kind="stable")[:MAX_COUNTEREXAMPLES]
    return table[worst] if len(table) else None


def _fit_error_estimator(
    task: TrainingTask, model: Model, split: DataSplit, random: np.random.Generator
) -> Gate:
    sample = split.training[:: (len(split.training) - 1) // LEAST_TRAINING_ROWS + 1]
    known = Rows.concatenate([sample, split.undefined])
    # Integer outputs are judged before rounding, which shows how near a row is to the next class.
    is_integer, outputs = model.outputs["is_integer"] != 0, model.outputs.copy()
    outputs["is_integer"] = 0
    atol = np.where(
        is_integer, np.maximum(task.tolerance.atol, _ROUNDING_MARGIN), task.tolerance.atol
    )
    tolerance = replace(task.tolerance, atol=tuple(atol.tolist()))
    errors = ModelErrors.of(replace(model, outputs=outputs), known, tolerance).worst
    hidden = forward(model.layers[:-1], features(model.inputs, known.inputs))
    usable = np.isfinite(hidden).all(axis=1)
    return fit_gate(hidden[usable], errors[usable], split.margins.limit, random)
