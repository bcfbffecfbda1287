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
_NEIGHBOURS = 10  # the usual number for the Gamma test
_NOISE_SHARE = (
    0.3  # of the residuals' variance; smooth residuals in three dimensions give up to 0.1
)


def noise_share(points: Array, residuals: Array) -> float:
    """The share of the residuals' variance that no smooth function of the points explains.

    This is the Gamma test (Stefánsson, Končar and Jones, 1997): half the mean squared difference
    between k-th nearest neighbours, extrapolated over k to a distance of zero.
    """
    distances, neighbours = KDTree(points).query(points, range(2, _NEIGHBOURS + 2))
    semivariances = 0.5 * np.mean((residuals[neighbours] - residuals[:, None]) ** 2, axis=0)
    design = np.column_stack([np.ones(_NEIGHBOURS), np.mean(distances**2, axis=0)])
    intercept = np.linalg.lstsq(design, semivariances, rcond=None)[0][0]
    return float(intercept / np.var(residuals)) if np.ptp(residuals) else 0.0


def explain_failure(rows: Rows, model: Model, errors: Array) -> str:
    """The likely cause of a model's errors on held-out rows. `errors` are in tolerances."""
    tolerance, names = model.tolerance, model.schema.output_names()
    assert tolerance
    finite = np.isfinite(errors).all(axis=1)
    if np.count_nonzero(finite) < 100:
        return "They are too few yet." if finite.all() else "Few of them have finite answers."
    rows, errors = rows[np.flatnonzero(finite)[:_MAX_ROWS]], errors[finite][:_MAX_ROWS]
    sizes = np.quantile(errors, 0.9, axis=0)
    column = int(sizes.argmax())
    name = names[column]
    spread = np.ptp(rows.outputs[:, column]) / np.median(tolerance.allowed(rows.outputs)[:, column])
    if sizes[column] <= 1:
        return "It cannot yet tell which rows it gets wrong."
    if spread > _RESOLUTION and model.outputs["base"][column] < 0 and sizes[column] < 1e-3 * spread:
        return f"The tolerance of {name} is beyond the precision of a float32 network."
    residuals = evaluate(model, rows.inputs).predictions[:, column] - rows.outputs[:, column]
    # Signed, in tolerances, and clipped so that a few rows cannot decide.
    signed = np.sign(residuals) * np.minimum(errors[:, column], sizes[column])
    if noise_share(features(model.inputs, rows.inputs), signed) > _NOISE_SHARE:
        return (
            f"Rows with like inputs differ in {name}, so it has noise, depends on something that "
            "is not among the inputs, or is too rough for these rows."
        )
    return f"The errors of {name} are still too large."
