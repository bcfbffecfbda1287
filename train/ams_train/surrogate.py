"""Makes the built-in kind of model: transforms, networks, constraints and a way to score rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ams.domain.rows import Rows
from ams.inference.reference import features, forward
from ams.model.card import Card, TrainingRecord
from ams.model.network import Ensemble, Gate, Layer, Model
from ams_train.calibration import Trial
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
    training, schema, tolerance = division.training, task.schema, task.tolerance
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
    return model if ensemble else replace(model, gate=_critic(task, model, division, random))


def _critic(task: Task, model: Model, division: Division, random: np.random.Generator) -> Gate:
    sample = division.training[:: (len(division.training) - 1) // LEAST_TRAINING_ROWS + 1]
    known = Rows.concatenate([sample, division.undefined])
    errors = Trial.of(model, known, task.tolerance).worst
    hidden = forward(model.layers[:-1], features(model.inputs, known.inputs))
    usable = np.isfinite(hidden).all(axis=1)
    return fit_gate(hidden[usable], errors[usable], division.margins.limit, random)
