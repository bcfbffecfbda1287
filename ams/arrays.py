"""The array type, and fields seen as columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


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
    single = all(field.dtype == np.float32 for field in fields)
    columns = [as_columns(field) for field in fields]
    return np.concatenate(columns, axis=1, dtype=np.float32 if single else np.float64)
