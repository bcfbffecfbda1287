"""The buffers of a call, reused from one call to the next."""

import math
from typing import Any, Protocol

import numpy as np

from ams.arrays import Array

_GROWTH = 1.25


class Allocator(Protocol):
    """A source of memory for workspaces."""

    def allocate(self, nbytes: int) -> Array:
        """A uint8 buffer, aligned for any dtype, that is freed with its last reference."""


class HostAllocator:
    """Ordinary memory, from NumPy."""

    def allocate(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)


class Workspace:
    """One buffer for each key, grown when a call needs more. One call uses it at a time."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._buffers: dict[object, Array] = {}
        self._views: dict[object, Array] = {}

    def array(self, key: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """A contiguous array with stale contents, valid until `key` is asked for again."""
        view = self._views.get(key)
        if view is None or view.shape != shape or view.dtype != dtype:
            nbytes = math.prod(shape) * dtype.itemsize
            buffer = self._buffers.get(key)
            if buffer is None or len(buffer) < nbytes:
                size = nbytes if buffer is None else max(nbytes, int(_GROWTH * len(buffer)))
                buffer = self._buffers[key] = self._allocator.allocate(size)
            view = self._views[key] = np.ndarray(shape, dtype, buffer)
        return view
