"""Makes the built-in kind of model: transforms, networks, constraints and a way to score rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.tolerance import Tolerance
from ams.inference.reference import features, forward
from ams.model.card import Card, TrainingRecord
from ams.model.network import MAX_COUNTEREXAMPLES, Ensemble, Gate, Layer, Model
from ams_train.calibration import Trial
from ams_train.classes import exact_for_classes
from ams_train.constraints import describe_bounds, describe_laws, find_constraints
from ams_train.division import Division, Task
from ams_train.fitting import Progress, fit
from ams_train.gate import fit_gate
from ams_train.sizing import LEAST_TRAINING_ROWS
from ams_train.transforms import input_errors

# In scales of the inputs. An ensemble's members disagree on new states, so its box need only keep
# out those far away.
_ENSEMBLE_BOX_MARGIN = 1.0
# In scales of the inputs. Methane does best from 0.3 to 1, and reactive transport from 1 up.
_CORRECTION_RADIUS = 1.0
_ROUNDING_MARGIN = 0.15
_BADLY_WRONG = 10  # tolerances
_CHUNK_VALUES = 1 << 20


def make_surrogate(
    task: Task,
    division: Division,
    random: np.random.Generator,
    resumed: Mapping[int, Progress] = {},
    keep: Callable[[Progress], None] = lambda progress: None,
) -> Model:
    """The training rows must be thinned. The model is not yet calibrated."""

    def show(progress: Progress) -> None:
        keep(replace(progress, held_from=division.held_from))

    # Progress from a later division has trained on rows that are now held out.
    resumed = {m: each for m, each in resumed.items() if each.held_from <= division.held_from}
    training, schema = division.training, task.schema
    tolerance = exact_for_classes(task.tolerance, training.outputs, schema)
    task = replace(task, tolerance=tolerance)
    fitted = fit(training, task, random, resumed, show)
    (layers, *others), feedback = map(tuple, fitted.members), fitted.feedback

    held_out = division.held_out
    answered = np.flatnonzero(np.isfinite(held_out.outputs).all(axis=1))
    seen = Rows.concatenate([training, held_out[answered]])
    margin = _ENSEMBLE_BOX_MARGIN if others else division.margins.reach
    slack = input_errors(np.abs(seen.inputs).min(axis=0, keepdims=True), tolerance, feedback)[0]
    transforms = fitted.transforms.bounded(seen.inputs, margin, slack)
    constraints = find_constraints(seen, schema, tolerance, transforms.outputs, feedback)
    record = TrainingRecord(
        held_from=division.held_from,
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
        ensemble = Ensemble(others[0], fitted.design.neighbours, _CORRECTION_RADIUS)
    else:  # the critic is fitted to the errors of the finished model, which needs a gate to run
        blank = Layer(np.zeros_like(layers[-1].weight[:1]), np.zeros(1, np.float32))
        gate = Gate((blank,), blank, 1, 0)
    columns = transforms.inputs, transforms.outputs
    model = Model(schema, *columns, layers, gate, None, tolerance, card, ensemble, constraints)
    if not ensemble:
        model = replace(model, gate=_critic(task, model, division, random))
    return replace(model, counterexamples=_counterexamples(model, tolerance, division))


def _counterexamples(model: Model, tolerance: Tolerance, division: Division) -> Array | None:
    """The worst of the rows that the model gets badly wrong, and that a threshold might accept."""
    found, step = [], max(1, _CHUNK_VALUES // (model.schema.n_inputs + model.schema.n_outputs))
    for rows in (division.held_out, division.undefined, division.training):
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            trial = Trial.of(model, chunk, tolerance)
            bad = (trial.scores < 0) & (trial.worst > _BADLY_WRONG)
            found.append(np.column_stack([chunk.inputs[bad], trial.worst[bad]]))
    table = np.concatenate(found)
    worst = np.argsort(-table[:, -1], kind="stable")[:MAX_COUNTEREXAMPLES]
    return table[worst] if len(table) else None


def _critic(task: Task, model: Model, division: Division, random: np.random.Generator) -> Gate:
    sample = division.training[:: (len(division.training) - 1) // LEAST_TRAINING_ROWS + 1]
    known = Rows.concatenate([sample, division.undefined])
    # Before rounding, a whole output shows how near a row is to the next value.
    whole, outputs = model.outputs["whole"] != 0, model.outputs.copy()
    outputs["whole"] = 0
    atol = np.where(whole, np.maximum(task.tolerance.atol, _ROUNDING_MARGIN), task.tolerance.atol)
    tolerance = replace(task.tolerance, atol=tuple(atol.tolist()))
    errors = Trial.of(replace(model, outputs=outputs), known, tolerance).worst
    hidden = forward(model.layers[:-1], features(model.inputs, known.inputs))
    usable = np.isfinite(hidden).all(axis=1)
    return fit_gate(hidden[usable], errors[usable], division.margins.limit, random)
