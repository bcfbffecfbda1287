"""Moves answers onto a model's bounds and conservation laws, in NumPy.

It is the oracle for csrc/constraints.h, which explains the constants.
"""

import numpy as np

from ams.arrays import Array
from ams.data.tolerance import Tolerance
from ams.model.network import Constraints

PASSES = 3
HELD, DEPENDENT = 1e-12, 1e-14
LEFT_OF_TERMS, LEFT_OF_ATOL = 1e-12, 1e-6
UNMET = 1e3


def in_tolerances(errors: Array, allowed: Array) -> Array:
    """For each row, the largest of its errors over what is allowed. NaN counts as none."""
    largest: Array = np.fmax.reduce(np.abs(errors) / allowed, axis=1, initial=0)
    return largest


def constrain(
    constraints: Constraints, tolerance: Tolerance, inputs: Array, predicted: Array
) -> tuple[Array, Array]:
    """The constrained answers, and for each row the furthest move of an output, in tolerances."""
    (low, high), n_out = constraints.bounds.T, predicted.shape[1]
    of_outputs, of_inputs = constraints.laws[:, :n_out], constraints.laws[:, n_out:-1]
    from_inputs = inputs @ of_inputs.T + constraints.laws[:, -1]
    allowed = tolerance.allowed(predicted)
    y, weights = predicted, allowed**2
    for _ in range(PASSES if len(of_outputs) else 0):
        inside = y.clip(low, high)
        weights = np.where(inside != y, HELD * allowed**2, weights)
        matrices = (weights[:, None] * of_outputs) @ of_outputs.T
        y = inside - weights * (_solve(matrices, inside @ of_outputs.T + from_inputs) @ of_outputs)
    y = y.clip(low, high)
    slack = (LEFT_OF_TERMS * np.abs(y) + LEFT_OF_ATOL * np.array(tolerance.atol)) @ abs(
        of_outputs.T
    )
    broken = (np.abs(y @ of_outputs.T + from_inputs) > slack).any(axis=1)
    return y, np.where(broken, UNMET, in_tolerances(y - predicted, allowed))


def _solve(matrices: Array, values: Array) -> Array:
    """Gauss-Jordan elimination for each row. An unknown that the others settle becomes zero."""
    system = np.concatenate([matrices, values[:, :, None]], axis=2)
    for k in range(values.shape[1]):
        pivot = system[:, k, k, None]
        row = system[:, k] * np.where(pivot > DEPENDENT * matrices[:, k, k, None], 1 / pivot, 0)
        system -= system[:, :, k, None] * row[:, None]
        system[:, k] = row
    return system[:, :, -1]
