"""Finds the outputs that become inputs of the routine's next call."""

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance

_SAMPLE_ROWS = 2000
# An output follows an input if they differ, row by row, by less than this share of its spread.
_CLOSE = 0.5


def find_feedback(rows: Rows, schema: Schema, tolerance: Tolerance) -> Array:
    """For each output column, the input column whose new value it is, or -1.

    An inout field declares this. Any other output feeds an input if it stays close to it, as the
    state after a time step does. A nearly constant output gives no evidence, so it is matched with
    the same offset as the other columns of its field.
    """
    inouts = sum(field.width for field in schema.inouts)
    n_ins, n_outs = schema.n_inputs - inouts, schema.n_outputs - inouts
    feedback = np.concatenate([np.full(n_outs, -1), n_ins + np.arange(inouts)])
    if not (n_ins and n_outs):
        return feedback
    sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    x, y = sample.inputs[:, :n_ins], sample.outputs[:, :n_outs]
    allowed = tolerance.allowed(sample.outputs)[:, :n_outs].max(axis=0)
    closest = np.where(np.ptp(y, axis=0) > allowed, _closest_inputs(x, y), -1)

    ends = np.cumsum([field.width for field in schema.outs])
    for columns in np.split(np.arange(n_outs), ends[:-1]):
        found = closest[columns] >= 0
        offsets, votes = np.unique((closest[columns] - columns)[found], return_counts=True)
        if len(votes) and 2 * votes.max() > votes.sum():
            for column in columns:
                source = column + offsets[votes.argmax()]
                if 0 <= source < n_ins and _same_range(x[:, source], y[:, column], allowed[column]):
                    feedback[column] = source
    for column in np.flatnonzero((feedback[:n_outs] < 0) & (closest >= 0)):
        if closest[column] not in feedback:
            feedback[column] = closest[column]
    return feedback


def _closest_inputs(x: Array, y: Array) -> Array:
    """For each output, the input that it follows most closely, or -1."""
    # On fourth roots, the small values of a column with a wide range count too.
    x, y = (np.sign(values) * np.abs(values) ** 0.25 for values in (x, y))
    gaps = y.mean(axis=0)[:, None] - x.mean(axis=0)
    covariances = (y - y.mean(axis=0)).T @ (x - x.mean(axis=0)) / len(x)
    squares = gaps**2 + y.var(axis=0)[:, None] + x.var(axis=0) - 2 * covariances
    return np.where(squares.min(axis=1) < _CLOSE**2 * y.var(axis=0), squares.argmin(axis=1), -1)


def _same_range(x: Array, y: Array, allowed: float) -> bool:
    """Whether two columns cover about the same range."""
    return bool(np.abs(x - y).mean() <= allowed + 2 * min(np.ptp(x), np.ptp(y)))
