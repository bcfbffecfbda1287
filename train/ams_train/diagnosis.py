"""Diagnoses why a model misses the tolerance, in one sentence for the user."""

import numpy as np
from scipy.spatial import KDTree

from ams.arrays import Array
from ams.data.rows import Rows
from ams.model.backend import evaluate
from ams.model.network import Model
from ams.model.reference import features

_MAX_ROWS = 2000
_RESOLUTION = 1e5  # an output's range in tolerances, beyond which float32 cannot resolve it
_SAME_SIGN_SHARE = 0.56  # of nearest neighbours whose errors share a sign; noise gives 0.5


def explain_failure(rows: Rows, model: Model, errors: Array) -> str:
    """The likely cause of a model's errors on held-out rows. `errors` are in tolerances."""
    tolerance, names = model.tolerance, model.schema.output_names()
    assert tolerance
    finite = np.isfinite(errors).all(axis=1)
    if np.count_nonzero(finite) < 100:
        return "Few of them have finite answers."
    rows, errors = rows[np.flatnonzero(finite)[:_MAX_ROWS]], errors[finite][:_MAX_ROWS]
    sizes = np.quantile(errors, 0.9, axis=0)
    column = int(sizes.argmax())
    name = names[column]
    spread = np.ptp(rows.outputs[:, column]) / np.median(tolerance.allowed(rows.outputs)[:, column])
    if sizes[column] <= 1:
        return "It cannot yet tell which rows it gets wrong."
    if spread > _RESOLUTION and model.outputs["base"][column] < 0 and sizes[column] < 1e-3 * spread:
        return f"The tolerance of {name} is beyond the precision of a float32 network."
    # Underfitting gives correlated residuals in neighbouring rows, and noise does not.
    residuals = evaluate(model, rows.inputs).predictions[:, column] - rows.outputs[:, column]
    points = features(model.inputs, rows.inputs)
    nearest = KDTree(points).query(points, 2)[1][:, 1]
    if np.mean(np.sign(residuals) == np.sign(residuals[nearest])) < _SAME_SIGN_SHARE:
        return (
            f"Rows with like inputs differ in {name}, so it has noise, depends on something that "
            "is not among the inputs, or is too rough for these rows."
        )
    return f"The errors of {name} are still too large."
