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
from ams_train.hindsight import Hindsight, Margins
from ams_train.selection import Split, hold_out, thin

MAX_TRAINING_ROWS = 20_000
_RECENT_ROWS = 4_000
_UNDEFINED_ROWS = 2_000


@dataclass(frozen=True)
class Task:
    """`parent` is the last round's model, promoted or not; `incumbent` is the one in use."""

    schema: Schema
    tolerance: Tolerance
    rows: Rows  # the last round's selection, then the rows that came since
    new: int  # how many came since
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
    rows, new, margins = task.rows, task.rows[len(task.rows) - task.new :], Margins()
    floor = 0
    if task.parent:
        floor = task.parent.card["held_from"]
        hindsight = Hindsight.of(task.parent, new, tolerance)
        changed = hindsight.change_of_physics()
        margins = hindsight.margins if changed else hindsight.next_margins(tolerance.risk)
        if changed:  # what the old physics computed would mislead
            rows, new = (part[part.provenance["call"] >= changed] for part in (rows, new))

    if len(new) and not np.isfinite(new.inputs).all(axis=1).any():
        return Outcome(problem="every row has an input that is NaN or infinite")
    split = hold_out(rows, least, int(new.provenance["drawn"].sum()), floor, random)
    if split is None or len(split.training) < MIN_TRAINING_ROWS:
        return Outcome(
            problem=f"too few rows: risk={tolerance.risk:g} needs {least} drawn at random to "
            f"calibrate on, and {MIN_TRAINING_ROWS} more to train on"
        )
    training = thin(split.training, MAX_TRAINING_ROWS, _RECENT_ROWS)
    if not len(training):
        return Outcome(problem="no row is finite in all its inputs and outputs")
    undefined = _undefined(split.training)
    model = _fit_model(task, split, training, undefined, margins, random)
    # What is measured is what a rank would load.
    outcome = _validate(task, decode_model(encode_model(model)), split.held_out)
    return replace(outcome, kept=Rows.concatenate([split.held_out, training, undefined]))


def _undefined(rows: Rows) -> Rows:
    """Rows for which the physics has no finite answer. The gate learns to refuse their like."""
    chosen = np.isfinite(rows.inputs).all(axis=1) & ~np.isfinite(rows.outputs).all(axis=1)
    return rows[np.flatnonzero(chosen)[-_UNDEFINED_ROWS:]]


def _fit_model(
    task: Task,
    split: Split,
    training: Rows,
    undefined: Rows,
    margins: Margins,
    random: np.random.Generator,
) -> Model:
    fitted = fit(training, task.schema, task.tolerance, task.parent, task.effort, random)
    seen = np.concatenate([training.inputs, split.held_out.inputs])
    transforms, layers = fitted.transforms.bounded(seen, margins.reach), tuple(fitted.layers)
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
        "reach": margins.reach,
        "underfit": fitted.underfit,
    }
    gate = fit_gate(hidden[usable], errors[usable], margins.limit, random)
    return replace(model, gate=gate, card=card)


def _validate(task: Task, model: Model, held_out: Rows) -> Outcome:
    """Three quarters of the rows set the threshold, and the others compare the two models."""
    tolerance, index = task.tolerance, np.arange(len(held_out))
    compared = (index % 2 == 0) & (2 * index >= len(held_out))  # the later, the more it matters
    comparing, calibrating = held_out[compared], held_out[~compared]
    trial = Trial.of(model, calibrating, tolerance)
    advice = suggest_atol(calibrating.outputs, trial.errors, model)
    found = calibrate(trial.scores, trial.worst > 1, tolerance.risk)
    if found is None:
        problem = (
            f"no threshold keeps risk={tolerance.risk:g}: the last model was within the "
            f"tolerance on {np.mean(trial.worst <= 1):.1%} of {len(calibrating)} held-out rows"
        )
        return Outcome(model=model, problem=problem, advice=advice)

    card = model.card | {
        "calibration_rows": len(calibrating),
        "accepted": found.accepted,
        "violations": found.violations,
        "bound": found.bound,
    }
    model = replace(model, threshold=found.threshold, card=card)
    candidate, incumbent = (_merit(m, comparing, tolerance) for m in (model, task.incumbent))
    return Outcome(model=model, candidate=candidate, incumbent=incumbent, advice=advice)


def _merit(model: Model | None, rows: Rows, tolerance: Tolerance) -> Merit | None:
    """None for a model that no rank with this tolerance would use."""
    if not (model and model.tolerance and model.tolerance.covers(tolerance)):
        return None
    assert model.threshold is not None
    return Trial.of(model, rows, tolerance).merit(model.threshold)
