"""What a user could change so that more rows are answered."""

import numpy as np
from scipy.spatial import KDTree

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.inference.backend import evaluate
from ams.inference.reference import features
from ams.model.network import Model, Warp

_NEAR_ZERO = 0.1  # of an output's typical size
_MAX_ROWS = 2000
_RESOLUTION = 1e5  # tolerances that fit in an output's range, beyond which no network gets
_ALIKE = 0.56  # of neighbours with errors of one sign; chance gives half


def suggest_atol(outputs: Array, errors: Array, model: Model) -> list[str]:
    """Name the outputs that miss the tolerance because they pass near zero.

    `outputs` are the physics' values and `errors` the model's, in tolerances.
    """
    advice, tolerance = [], model.tolerance
    assert tolerance
    for column, name in enumerate(model.schema.output_names()):
        finite = np.isfinite(outputs[:, column])
        values, violated = outputs[finite, column], errors[finite, column] > 1
        if model.outputs["warp"][column] == Warp.LOG or not values.any():
            continue
        typical = float(np.median(np.abs(values[values != 0])))
        suggestion = tolerance.rtol[column] * typical
        near = np.abs(values) < _NEAR_ZERO * typical
        if tolerance.atol[column] >= _NEAR_ZERO * suggestion or not near.any():
            continue
        matters = np.count_nonzero(violated & near) > tolerance.risk / 4 * len(values)
        crosses = values.min() < 0 < values.max()
        if matters and (crosses or violated[near].mean() > 2 * violated[~near].mean()):
            advice.append(
                f"{name} comes near zero, where rtol={tolerance.rtol[column]:g} allows almost no "
                f"error; try atol={suggestion:.1g} for it"
            )
    return advice


def explain_failure(rows: Rows, model: Model, errors: Array) -> str:
    """Why a model misses the tolerance on held-out rows. `errors` are in tolerances."""
    tolerance, names = model.tolerance, model.schema.output_names()
    assert tolerance
    finite = np.isfinite(errors).all(axis=1)
    if np.count_nonzero(finite) < 100:
        return "Few of them have finite answers."
    rows, errors = rows[np.flatnonzero(finite)[:_MAX_ROWS]], errors[finite][:_MAX_ROWS]
    sizes = np.quantile(errors, 0.9, axis=0)
    column = int(sizes.argmax())
    name, factor = names[column], 2 * sizes[column]
    looser = f"a tolerance {factor:,.0f} times as wide would be within reach now"
    spread = np.ptp(rows.outputs[:, column]) / np.median(tolerance.allowed(rows.outputs)[:, column])
    if sizes[column] <= 1:
        return "It cannot yet tell which rows it gets wrong."
    if spread > _RESOLUTION and model.outputs["base"][column] < 0 and sizes[column] < 1e-3 * spread:
        return f"The tolerance of {name} is beyond the precision of a float32 network; {looser}."
    # What a network fails to learn of a function is much the same in neighbouring rows.
    residuals = evaluate(model, rows.inputs).predictions[:, column] - rows.outputs[:, column]
    points = features(model.inputs, rows.inputs)
    nearest = KDTree(points).query(points, 2)[1][:, 1]
    if np.mean(np.sign(residuals) == np.sign(residuals[nearest])) < _ALIKE:
        return (
            f"Rows with like inputs differ in {name}, so it has noise, depends on something that "
            f"is not among the inputs, or is too rough for these rows; {looser}."
        )
    return f"The errors of {name} are still too large; {looser}."
