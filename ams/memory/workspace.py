"""The buffers of a call, reused from one call to the next."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ams.arrays import Values, dtype_name
from ams.errors import InputError
from ams.memory.allocators import Resource, registry
from ams.memory.buffer import Buffer
from ams.memory.log import MemoryLog

if TYPE_CHECKING:
    import torch

Key = str | tuple[str, int]  # a name, or a list's name and a place in it

# The number of misses wavers from call to call, and that should not cost an allocation.
_HEADROOM = 1.25
_PAGE = 4096


def _name(key: Key) -> str:
    return key if isinstance(key, str) else f"{key[0]}[{key[1]}]"


class Workspace:
    """One buffer for each tensor, grown when a call needs more. One call uses it at a time."""

    def __init__(self, domain: str, memory_log: MemoryLog | None = None) -> None:
        self._domain, self._log = domain, memory_log
        self._allocators = registry.in_use
        self._buffers: dict[Key, Buffer] = {}
        self._views: dict[Key, Values] = {}

    def begin(self, rows: int) -> None:
        """Start a call. Buffers of an allocator that is no longer in use go back to it."""
        if self._log:
            self._log.step(self._domain, rows)
        if self._allocators is not registry.in_use:
            self._allocators = registry.in_use
            for key, buffer in list(self._buffers.items()):
                if buffer.allocator is not self._allocators[buffer.resource]:
                    self.release(key)

    def array(
        self,
        key: Key,
        shape: tuple[int, ...],
        dtype: Any,
        resource: Resource = Resource.HOST,
        device: "torch.device | None" = None,
    ) -> Values:
        """A contiguous array with stale contents, valid until `key` is asked for again.

        With a device it is a tensor. A key belongs to one resource on the host.
        """
        view = self._views.get(key)
        if (
            view is None
            or self._buffers[key].device != device
            or view.shape != shape
            or view.dtype != dtype
        ):
            del view  # or it would hold up the release of a buffer that is too small
            view = self._views[key] = self._view(key, shape, dtype, resource, device)
        if self._log:
            facts = self._buffers[key].facts | {"bytes": view.nbytes}
            self._log.record("tensor", **facts, shape=list(shape), dtype=dtype_name(view))
        return view

    def allocate(
        self,
        key: Key,
        nbytes: int,
        resource: Resource = Resource.HOST,
        device: "torch.device | None" = None,
    ) -> Buffer:
        operation = f"{self._domain}: {_name(key)}"
        if key in self._buffers:
            raise InputError(f"{operation} has a buffer already; release it first")
        buffer = self._buffers[key] = Buffer(resource, nbytes, operation, self._log, device)
        return buffer

    def release(self, key: Key) -> None:
        if key not in self._buffers:
            raise InputError(f"{self._domain}: {_name(key)} has no buffer to release")
        self._views.pop(key, None)
        self._buffers.pop(key).release()

    def release_all(self) -> None:
        for key in list(self._buffers):
            self.release(key)

    def _at_least(
        self,
        key: Key,
        nbytes: int,
        resource: Resource = Resource.HOST,
        device: "torch.device | None" = None,
    ) -> Buffer:
        buffer = self._buffers.get(key)
        if buffer is None or buffer.nbytes < nbytes or buffer.device != device:
            if buffer:
                self.release(key)
            pages = int(nbytes * _HEADROOM) // _PAGE + 1
            buffer = self.allocate(key, pages * _PAGE, resource, device)
        return buffer

    def _view(
        self,
        key: Key,
        shape: tuple[int, ...],
        dtype: Any,
        resource: Resource,
        device: "torch.device | None",
    ) -> Values:
        nbytes = math.prod(shape) * dtype.itemsize
        buffer = self._at_least(key, nbytes, resource, device)
        if device is None:
            return np.ndarray(shape, dtype, buffer.bytes)
        from ams.tensors.memory import typed

        return typed(buffer.bytes[:nbytes], shape, dtype)
