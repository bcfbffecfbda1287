"""Finds the outputs that are classes, such as a phase or an error code, whatever their dtype."""

import numpy as np

from ams.arrays import Array
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance

_MOST_CLASSES = 32
_SHARE_OF_A_STEP = 0.25  # that each of rtol and atol may allow, so that the next number violates


def integer_columns(schema: Schema) -> Array:
    """A mask of the output columns whose dtype is an integer or a boolean."""
    fields = schema.outputs
    whole = [field.dtype.startswith(("int", "uint", "bool")) for field in fields]
    return np.repeat(whole, [field.width for field in fields])


def find_classes(outputs: Array, schema: Schema) -> Array:
    """The columns that take a few whole values.

    A column of floats that has been constant so far may yet turn out to be an amount.
    """
    whole = np.flatnonzero((outputs == np.rint(outputs)).all(axis=0))
    fewest = 2 - integer_columns(schema)
    return whole[[fewest[c] <= len(np.unique(outputs[:, c])) <= _MOST_CLASSES for c in whole]]


def exact_for_classes(stated: Tolerance, outputs: Array, schema: Schema) -> Tolerance:
    """`stated`, tightened so that a class is within it only if it is exact."""
    rtol, atol = np.array(stated.rtol), np.array(stated.atol)
    classes = find_classes(outputs, schema)
    largest = np.abs(outputs[:, classes]).max(axis=0, initial=1)
    rtol[classes] = np.minimum(rtol[classes], _SHARE_OF_A_STEP / largest)
    atol[classes] = np.minimum(atol[classes], _SHARE_OF_A_STEP)
    return Tolerance(tuple(rtol.tolist()), tuple(atol.tolist()), stated.risk)
