"""Derivatives of smooth answers, by central differences.

Differences of the answers themselves fit them wherever they come from: the network, the physics or
a blend of both. compiled/csrc/jacobian.c has the same steps.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.executor.runner import Runner

# A step is the cube root of the precision, times a size. That balances rounding and truncation.
_DOUBLE_STEP, _SINGLE_STEP = 6e-6, 5e-3
_SMALLEST_SIZE = 1e-3  # of the column's largest value, for the values that are near zero


def differentiate(
    runner: Runner,
    evaluate: Callable[[int, Array], Array],
    fields: list[Array],
    grid: tuple[int, ...],
    n_outputs: int,
) -> Array:
    """The derivatives `[*grid, outputs, inputs]`. The caller has a smooth hold on `runner`.

    `evaluate(i, moved)` gives the answers as `[*grid, outputs]`, with `moved` in place of
    `fields[i]`. A field is `[*grid, ...]`, or one number for all rows.
    """
    columns = [
        (i, index)
        for i, field in enumerate(fields)
        for index in np.ndindex(field.shape[len(grid) :])
    ]
    derivatives = np.zeros((*grid, n_outputs, len(columns)))
    for place, (i, index) in enumerate(columns):
        if fields[i].dtype.kind != "f" or not math.prod(grid):
            continue
        column: tuple[Any, ...] = (..., *index)
        upper, lower = fields[i].copy(), fields[i].copy()
        upper[column], lower[column] = _either_side(fields[i][column])
        changes = None
        while changes != runner.core.gate_changes:  # or two functions would be compared
            changes = runner.core.gate_changes
            rise = evaluate(i, upper) - evaluate(i, lower)
        derivatives[..., place] = rise / np.asarray(upper[column] - lower[column])[..., None]
    return derivatives


def _either_side(x: Array) -> tuple[Array, Array]:
    """A step above each value and one below, but not across zero, where physics often ends."""
    sizes = np.abs(x)
    sizes = np.maximum(sizes, _SMALLEST_SIZE * np.max(sizes, where=np.isfinite(x), initial=0))
    steps = (_DOUBLE_STEP if x.dtype.itemsize >= 8 else _SINGLE_STEP) * np.where(
        sizes > 0, sizes, 1
    )
    return x + steps, np.where((x >= 0) & (x < steps), x, x - steps)
