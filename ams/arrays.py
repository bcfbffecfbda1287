"""The array type, and fields seen as columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ams.floats import quiet_floats

Array = NDArray[Any]
Values = Any  # an `Array` on the host, a torch tensor on a device

KERNEL_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def dtype_name(field: Values) -> str:
    """The name that NumPy has for a field's dtype."""
    return str(getattr(field.dtype, "name", field.dtype)).removeprefix("torch.")


def as_columns(field: Array) -> Array:
    """A field of `[N]` or `[N, ...]` as `[N, k]`: a view where the strides allow it."""
    return field.reshape(len(field), math.prod(field.shape[1:]))


def column_spans(fields: Iterable[Values]) -> Iterator[tuple[Values, slice]]:
    """Each field with the columns that it takes when the fields stand side by side."""
    start = 0
    for field in fields:
        stop = start + math.prod(field.shape[1:])
        yield field, slice(start, stop)
        start = stop


def join(fields: Sequence[Array]) -> Array:
    """A new `[N, k]` matrix of the fields: float32 if they all are, else float64."""
    dtype, scalars = fields[0].dtype, True
    for field in fields:
        if field.dtype != dtype or dtype not in KERNEL_TYPES:
            with quiet_floats():  # converting a signalling NaN would trap
                return np.concatenate(list(map(as_columns, fields)), axis=1, dtype=np.float64)
        scalars = scalars and field.ndim == 1
    if scalars:  # the usual case, and this is the quickest way for a few rows
        return np.array(fields).T
    return np.concatenate(list(map(as_columns, fields)), axis=1)
