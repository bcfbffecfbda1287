"""What a user could change so that more rows are answered."""

import numpy as np

from ams.arrays import Array
from ams.model.network import Model, Warp

_NEAR_ZERO = 0.1  # of an output's typical size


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
