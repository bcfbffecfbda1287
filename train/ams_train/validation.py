"""Calibrates a model, whoever trained it, and measures it against the one in use."""

from dataclasses import dataclass, field, replace

import numpy as np

from ams.arrays import Array
from ams.core.binding import ACCEPT_NOTHING
from ams.data.rows import Rows
from ams.data.tolerance import Tolerance
from ams.model.card import CalibrationRecord
from ams.model.file import decode_model, encode_model
from ams.model.network import Model
from ams.store.training import Metrics
from ams_train.calibration import THRESHOLDS, ModelErrors, calibrate
from ams_train.data_split import DataSplit, TrainingTask
from ams_train.diagnosis import explain_failure
from ams_train.selection import draw_weights
from ams_train.suggestion import suggest_tolerance

# An ensemble that cannot be calibrated is still published if it is within the tolerance on this
# share of the held-out rows. It accepts nothing until a rank's own evidence finds it a threshold.
_PROMISING = 0.25


@dataclass(frozen=True)
class ValidationResult:
    """A calibrated model, with its metrics and those of the model in use.

    `problem` says why calibration failed. Without a `candidate`, `model` has no threshold.
    """

    model: Model
    candidate: Metrics | None = None
    incumbent: Metrics | None = None
    problem: str = ""
    advice: list[str] = field(default_factory=list)


def validate(
    task: TrainingTask, model: Model, split: DataSplit, thresholds: Array = THRESHOLDS
) -> ValidationResult:
    """Calibrate on three quarters of the held-out rows, and compare both models on the rest."""
    model = decode_model(encode_model(model))  # what is measured is what a rank would load
    held_out = split.held_out
    tolerance, index = model.exact_for_classes(task.tolerance), np.arange(len(held_out))
    compared = (index % 2 == 0) & (2 * index >= len(held_out))  # from the later half
    comparing, calibrating = held_out[compared], held_out[~compared]
    measured = ModelErrors.of(model, calibrating, tolerance)
    repeated, weights = split.repeated[~compared], draw_weights(held_out)
    found = calibrate(
        measured.scores,
        measured.worst > 1,
        tolerance.risk,
        thresholds,
        repeated,
        weights[~compared],
    )
    published = bool(found) or _is_promising(model, measured, split.training, tolerance)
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
            f"tolerance on {np.mean(measured.worst <= 1):.1%} of {len(calibrating)} held-out rows. "
            + explain_failure(calibrating, model, measured.errors)
        )
        if not published:
            return ValidationResult(model, problem=problem, advice=advice)
        model = replace(model, threshold=ACCEPT_NOTHING)
    candidate, incumbent = (
        _metrics(each, comparing, weights[compared], task.tolerance)
        for each in (model, task.incumbent)
    )
    return ValidationResult(model, candidate, incumbent, problem, advice)


def _is_promising(
    model: Model, held_out: ModelErrors, training: Rows, tolerance: Tolerance
) -> bool:
    """Whether an ensemble that failed calibration should still be published.

    Where answers feed back, states change little from call to call. The rank's neighbours can then
    make up for a model that fits only its training rows, so those count too.
    """
    if not model.ensemble:
        return False
    feeds_back = model.card.training and max(model.card.training.feedback) >= 0
    measurements = (
        [held_out, ModelErrors.of(model, training[:1000], tolerance)] if feeds_back else [held_out]
    )
    return any(np.mean(measured.worst <= 1) >= _PROMISING for measured in measurements)


def _metrics(
    model: Model | None, rows: Rows, weights: Array, tolerance: Tolerance
) -> Metrics | None:
    """A model's metrics on the rows. None if no rank with this tolerance would use the model."""
    if not (model and model.tolerance and model.tolerance.covers(tolerance)):
        return None
    assert model.threshold is not None
    measured = ModelErrors.of(model, rows, model.exact_for_classes(tolerance))
    metrics = measured.metrics(model.threshold, weights)
    return metrics.model_copy(update={"adaptive": bool(model.ensemble)})
