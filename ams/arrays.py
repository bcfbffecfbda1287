"""The array type, and fields seen as columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ams.floats import quiet_floats

Array = NDArray[Any]

KERNEL_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def as_columns(field: Array) -> Array:
    """A field of `[N]` or `[N, ...]` as `[N, k]`: a view where the strides allow it."""
    return field.reshape(len(field), math.prod(field.shape[1:]))


def column_spans(fields: Iterable[Array]) -> Iterator[tuple[Array, slice]]:
    """Each field with the columns that it takes when the fields stand side by side."""
    start = 0
    for field in fields:
        stop = start + math.prod(field.shape[1:])
        yield field, slice(start, stop)
        start = stop


def join(fields: Sequence[Array]) -> Array:
    """A new `[N, k]` matrix of the fields: float32 if they all are, else float64."""
    dtype = fields[0].dtype
    if dtype in KERNEL_TYPES and {(field.dtype, field.ndim) for field in fields} == {(dtype, 1)}:
        return np.array(fields).T  # the usual case, and by far the quickest for a few rows
    columns = [as_columns(field) for field in fields]
    if dtype in KERNEL_TYPES and all(field.dtype == dtype for field in fields):
        return np.concatenate(columns, axis=1)
    with quiet_floats():  # converting a signalling NaN would trap
        return np.concatenate(columns, axis=1, dtype=np.float64)
