"""Finds the outputs that are classes, such as a phase or an error code, whatever their dtype."""

import numpy as np

from ams.arrays import Array
from ams.domain.tolerance import Tolerance

_MOST_CLASSES = 32
_SHARE_OF_A_STEP = 0.25  # that each of rtol and atol may allow, so that the next number violates


def find_classes(outputs: Array) -> Array:
    """The columns that take a few whole values. A constant one may yet turn out to be an amount."""
    whole = np.flatnonzero((outputs == np.rint(outputs)).all(axis=0))
    return whole[[1 < len(np.unique(outputs[:, c])) <= _MOST_CLASSES for c in whole]]


def exact_for_classes(stated: Tolerance, outputs: Array) -> Tolerance:
    """`stated`, tightened so that a class is within it only if it is exact."""
    rtol, atol, classes = np.array(stated.rtol), np.array(stated.atol), find_classes(outputs)
    largest = np.abs(outputs[:, classes]).max(axis=0)
    rtol[classes] = np.minimum(rtol[classes], _SHARE_OF_A_STEP / largest)
    atol[classes] = np.minimum(atol[classes], _SHARE_OF_A_STEP)
    return Tolerance(tuple(rtol.tolist()), tuple(atol.tolist()), stated.risk)
