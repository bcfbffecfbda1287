"""The oracle's form of core/csrc/kernel/kriging.h, which explains the method."""

import numpy as np

from ams.arrays import Array

NUGGET = 3e-4


def choose_stencils(squares: Array, size: int) -> Array:
    """`[rows, size]` neighbours, from the squared distances to all of them, the latest first."""
    nearest = [hand + size * squares[:, hand::size].argmin(axis=1) for hand in range(size)]
    return np.column_stack(nearest)


def interpolate(
    steps: Array, first: tuple[Array, Array], second: tuple[Array, Array]
) -> tuple[Array, Array, Array]:
    """Both members' corrected results, and the distance of a single neighbour that says as much.

    Args:
        steps: `[rows, size, inputs]`, from each row to its neighbours, in radii.
        first: A member's results `[rows, outputs]` and its residuals `[rows, size, outputs]`.
        second: The same for the other member.
    """
    size = steps.shape[1]
    products = steps @ steps.transpose(0, 2, 1) * (1 - NUGGET * (1 - np.eye(size)))
    factor, residuals = np.linalg.cholesky(products), 0.5 * first[1] + 0.5 * second[1]
    ones, means, gaps = (
        np.linalg.solve(factor, values)
        for values in (np.ones((len(steps), size, 1)), residuals, first[1] - second[1])
    )
    q, mean, gap, squares = (
        np.sum(a, axis=1) for a in (ones**2, ones * means, ones * gaps, means**2)
    )
    variance = (squares - mean**2 / (1 + q)) / (size * (1 + q))
    middle = 0.5 * first[0] + 0.5 * second[0] + mean / (1 + q)
    apart = np.abs(first[0] - second[0] + gap / (1 + q)) + np.sqrt(np.abs(variance))
    return middle + 0.5 * apart, middle - 0.5 * apart, 1 / np.sqrt(q[:, 0])
