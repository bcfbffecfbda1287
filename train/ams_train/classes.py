"""Finds the outputs that are classes, such as a phase or an error code, whatever their dtype."""

import numpy as np

from ams.arrays import Array
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance

_MAX_CLASSES = 32
_SHARE_OF_A_STEP = 0.25  # the cap on atol and on rtol * value, so that an error of 1 violates


def integer_columns(schema: Schema) -> Array:
    """A mask of the output columns whose dtype is an integer or a boolean."""
    fields = schema.outputs
    integral = [field.dtype.startswith(("int", "uint", "bool")) for field in fields]
    return np.repeat(integral, [field.width for field in fields])


def find_classes(outputs: Array, schema: Schema) -> Array:
    """The indices of the output columns that take only a few integer values.

    A constant column of floats does not count, since it may yet turn out to be continuous.
    """
    integral = np.flatnonzero((outputs == np.rint(outputs)).all(axis=0))
    fewest = 2 - integer_columns(schema)
    return integral[[fewest[c] <= len(np.unique(outputs[:, c])) <= _MAX_CLASSES for c in integral]]


def exact_for_classes(stated: Tolerance, outputs: Array, schema: Schema) -> Tolerance:
    """Tighten a tolerance, so that any wrong class violates it."""
    rtol, atol = np.array(stated.rtol), np.array(stated.atol)
    classes = find_classes(outputs, schema)
    largest = np.abs(outputs[:, classes]).max(axis=0, initial=1)
    rtol[classes] = np.minimum(rtol[classes], _SHARE_OF_A_STEP / largest)
    atol[classes] = np.minimum(atol[classes], _SHARE_OF_A_STEP)
    return Tolerance(tuple(rtol.tolist()), tuple(atol.tolist()), stated.risk)
