"""Calibrates a model, whoever trained it, and measures it against the one in use."""

from dataclasses import dataclass, field, replace

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.tolerance import Tolerance
from ams.model.card import CalibrationRecord
from ams.model.file import decode_model, encode_model
from ams.model.network import Model
from ams.store.training import Merit
from ams.uq.threshold import ACCEPT_NOTHING
from ams_train.advice import explain_failure
from ams_train.calibration import THRESHOLDS, Trial, calibrate
from ams_train.division import Division, Task
from ams_train.selection import draw_weights
from ams_train.suggestion import suggest_tolerance

# An ensemble that cannot be calibrated is still published if it is within the tolerance on this
# share of the held-out rows. It accepts nothing until a rank's own evidence finds it a threshold.
_PROMISING = 0.25


@dataclass(frozen=True)
class Outcome:
    """`problem` says why calibration failed. Without a `candidate`, `model` has no threshold."""

    model: Model
    candidate: Merit | None = None
    incumbent: Merit | None = None
    problem: str = ""
    advice: list[str] = field(default_factory=list)


def validate(
    task: Task, model: Model, division: Division, thresholds: Array = THRESHOLDS
) -> Outcome:
    """Three quarters of the rows set the threshold, and the others compare the two models."""
    model = decode_model(encode_model(model))  # what is measured is what a rank would load
    held_out = division.held_out
    tolerance, index = model.exact_for_classes(task.tolerance), np.arange(len(held_out))
    compared = (index % 2 == 0) & (2 * index >= len(held_out))  # the later, the more it matters
    comparing, calibrating = held_out[compared], held_out[~compared]
    trial = Trial.of(model, calibrating, tolerance)
    repeated, weights = division.repeated[~compared], draw_weights(held_out)
    found = calibrate(
        trial.scores, trial.worst > 1, tolerance.risk, thresholds, repeated, weights[~compared]
    )
    published = bool(found) or _is_promising(model, trial, division.training, tolerance)
    # A rank's neighbours let an ensemble answer more rows than the held-out ones show.
    widen = not (published and model.ensemble)
    advice = suggest_tolerance(model, task.tolerance, calibrating, weights[~compared], widen=widen)
    problem = ""
    if found:
        record = CalibrationRecord(len(calibrating), found.accepted, found.violations, found.bound)
        card = replace(model.card, calibration=record)
        model = replace(model, threshold=found.threshold, card=card)
    else:
        problem = (
            f"no threshold keeps risk={tolerance.risk:g}: the last model was within the "
            f"tolerance on {np.mean(trial.worst <= 1):.1%} of {len(calibrating)} held-out rows. "
            + explain_failure(calibrating, model, trial.errors)
        )
        if not published:
            return Outcome(model, problem=problem, advice=advice)
        model = replace(model, threshold=ACCEPT_NOTHING)
    candidate, incumbent = (
        _merit(each, comparing, weights[compared], task.tolerance)
        for each in (model, task.incumbent)
    )
    return Outcome(model, candidate, incumbent, problem, advice)


def _is_promising(model: Model, held_out: Trial, training: Rows, tolerance: Tolerance) -> bool:
    """Where answers feed back, states move on little from call to call, and a rank's neighbours
    can carry a model that fits only its training rows."""
    if not model.ensemble:
        return False
    feeds_back = model.card.training and max(model.card.training.feedback) >= 0
    trials = [held_out, Trial.of(model, training[:1000], tolerance)] if feeds_back else [held_out]
    return any(np.mean(trial.worst <= 1) >= _PROMISING for trial in trials)


def _merit(model: Model | None, rows: Rows, weights: Array, tolerance: Tolerance) -> Merit | None:
    """None for a model that no rank with this tolerance would use."""
    if not (model and model.tolerance and model.tolerance.covers(tolerance)):
        return None
    assert model.threshold is not None
    trial = Trial.of(model, rows, model.exact_for_classes(tolerance))
    merit = trial.merit(model.threshold, weights)
    return merit.model_copy(update={"adaptive": bool(model.ensemble)})
