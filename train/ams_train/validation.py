"""Calibrates a model, whoever trained it, and measures it against the one in use."""

from dataclasses import dataclass, field, replace

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.tolerance import Tolerance
from ams.model.file import decode_model, encode_model
from ams.model.network import Model
from ams.store.training import Merit
from ams_train.advice import explain_failure, suggest_atol
from ams_train.calibration import THRESHOLDS, Trial, calibrate
from ams_train.division import Division, Task


@dataclass(frozen=True)
class Outcome:
    """`model` has no threshold if `problem` is set."""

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
    tolerance, index = task.tolerance, np.arange(len(held_out))
    compared = (index % 2 == 0) & (2 * index >= len(held_out))  # the later, the more it matters
    comparing, calibrating = held_out[compared], held_out[~compared]
    trial = Trial.of(model, calibrating, tolerance)
    advice = suggest_atol(calibrating.outputs, trial.errors, model)
    found = calibrate(
        trial.scores, trial.worst > 1, tolerance.risk, thresholds, division.repeated[~compared]
    )
    if found is None:
        problem = (
            f"no threshold keeps risk={tolerance.risk:g}: the last model was within the "
            f"tolerance on {np.mean(trial.worst <= 1):.1%} of {len(calibrating)} held-out rows. "
            + explain_failure(calibrating, model, trial.errors)
        )
        return Outcome(model, problem=problem, advice=advice)

    card = model.card | {
        "calibration_rows": len(calibrating),
        "accepted": found.accepted,
        "violations": found.violations,
        "bound": found.bound,
    }
    model = replace(model, threshold=found.threshold, card=card)
    candidate, incumbent = (_merit(m, comparing, tolerance) for m in (model, task.incumbent))
    return Outcome(model, candidate, incumbent, advice=advice)


def _merit(model: Model | None, rows: Rows, tolerance: Tolerance) -> Merit | None:
    """None for a model that no rank with this tolerance would use."""
    if not (model and model.tolerance and model.tolerance.covers(tolerance)):
        return None
    assert model.threshold is not None
    return Trial.of(model, rows, tolerance).merit(model.threshold)
