"""One round of training, from rows to a calibrated model. It touches no file."""

from dataclasses import dataclass, field, replace

import numpy as np

from ams.domain.rows import Rows
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.inference.reference import features, forward
from ams.model.file import decode_model, encode_model
from ams.model.network import Gate, Layer, Model
from ams.store.training import MIN_TRAINING_ROWS, Merit, held_out_rows
from ams_train.advice import suggest_atol
from ams_train.calibration import Trial, calibrate
from ams_train.fitting import fit
from ams_train.gate import fit_gate
from ams_train.selection import Split, hold_out, thin

MAX_TRAINING_ROWS = 20_000
_RECENT_ROWS = 4_000
_UNDEFINED_ROWS = 2_000
_MIN_DISTINCT_ROWS = 16


@dataclass(frozen=True)
class Task:
    """`parent` is the last round's model, promoted or not; `incumbent` is the one in use."""

    schema: Schema
    tolerance: Tolerance
    rows: Rows
    fresh: int  # drawn rows that came since the last round
    parent: Model | None = None
    incumbent: Model | None = None
    effort: float = 1.0


@dataclass(frozen=True)
class Outcome:
    """`kept` are the rows for the next round. `model` has no threshold if `problem` is set."""

    kept: Rows | None = None
    model: Model | None = None
    candidate: Merit | None = None
    incumbent: Merit | None = None
    problem: str = ""
    advice: list[str] = field(default_factory=list)


def train_round(task: Task, random: np.random.Generator) -> Outcome:
    """Select, fit, gate, calibrate, and measure against the model in use."""
    tolerance, least = task.tolerance, held_out_rows(task.tolerance.risk)
    lineage = [model.card.get("held_from", 0) for model in (task.parent,) if model]
    split = hold_out(task.rows, least, task.fresh, max(lineage, default=0), random)
    if split is None or len(split.training) < MIN_TRAINING_ROWS:
        return Outcome(
            problem=f"too few rows: risk={tolerance.risk:g} needs {least} drawn at random to "
            f"calibrate on, and {MIN_TRAINING_ROWS} more to train on"
        )
    training = thin(split.training, MAX_TRAINING_ROWS, _RECENT_ROWS)
    if not len(training):
        return Outcome(problem="no row is finite in all its inputs and outputs")
    undefined = _undefined(split.training)
    kept = Rows.concatenate([split.held_out, training, undefined])
    model = _fit_model(task, split, training, undefined, random)

    # What is measured is what a rank would load.
    model = decode_model(encode_model(model))
    comparing, calibrating = (
        split.held_out[part]
        for part in np.split(np.arange(len(split.held_out)), [len(split.held_out) // 4])
    )
    trial = Trial.of(model, calibrating, tolerance)
    advice = suggest_atol(calibrating.outputs, trial.errors, task.schema, tolerance)
    found = calibrate(trial.scores, trial.worst > 1, tolerance.risk)
    if found is None:
        problem = (
            f"no threshold keeps risk={tolerance.risk:g}: the best model so far is within the "
            f"tolerance on {np.mean(trial.worst <= 1):.1%} of {len(calibrating)} held-out rows"
        )
        return Outcome(kept, model, problem=problem, advice=advice)

    card = model.card | {
        "calibration_rows": len(calibrating),
        "accepted": found.accepted,
        "violations": found.violations,
        "bound": found.bound,
    }
    model = replace(model, threshold=found.threshold, card=card)
    merits = [_merit(each, comparing, tolerance) for each in (model, task.incumbent)]
    return Outcome(kept, model, *merits, advice=advice)


def _undefined(rows: Rows) -> Rows:
    """Rows for which the physics has no finite answer. The gate learns to refuse their like."""
    chosen = np.isfinite(rows.inputs).all(axis=1) & ~np.isfinite(rows.outputs).all(axis=1)
    return rows[chosen.nonzero()[0][-_UNDEFINED_ROWS:]]


def _fit_model(
    task: Task, split: Split, training: Rows, undefined: Rows, random: np.random.Generator
) -> Model:
    fitted = fit(training, task.schema, task.tolerance, task.parent, task.effort, random)
    transforms, layers = fitted.transforms, tuple(fitted.layers)
    blank = Layer(np.zeros_like(layers[-1].weight[:1]), np.zeros(1, np.float32))
    model = Model(
        task.schema,
        transforms.inputs,
        transforms.outputs,
        layers,
        Gate((blank,), blank, 1, 0),
        tolerance=task.tolerance,
    )
    known = Rows.concatenate([training, undefined])
    errors = Trial.of(model, known, task.tolerance).worst
    hidden = forward(layers[:-1], features(transforms.inputs, known.inputs))
    usable = np.isfinite(hidden).all(axis=1)
    card = {
        "held_from": split.held_from,
        "training_rows": len(training),
        "width": layers[0].bias.size,
        "underfit": bool(fitted.warm and np.mean(errors[: len(training)] > 0.5) > 0.05),
    }
    return replace(model, gate=fit_gate(hidden[usable], errors[usable], random), card=card)


def _merit(model: Model | None, rows: Rows, tolerance: Tolerance) -> Merit | None:
    """None for a model that no rank with this tolerance would use."""
    if not (model and model.tolerance and model.tolerance.covers(tolerance)):
        return None
    assert model.threshold is not None
    return Trial.of(model, rows, tolerance).merit(model.threshold)
