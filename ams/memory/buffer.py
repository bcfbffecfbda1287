"""One allocation, from the allocator's hand back to it."""

import ctypes
import itertools
import logging
import os
import weakref
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ams.errors import AMSError
from ams.memory.addresses import bytes_at
from ams.memory.allocators import Allocator, Resource, registry
from ams.memory.log import MemoryLog

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

_ALIGNMENT = 8
_ids = itertools.count(1)


class AllocationError(AMSError, MemoryError):
    """An allocator gave no usable memory."""


@dataclass
class _Loan:
    """What is needed to give memory back. It must not refer to the buffer's bytes."""

    allocator: Allocator
    given: Any
    device: "torch.device | None"
    log: MemoryLog | None
    facts: dict[str, object]
    pid: int
    deferred: bool = False

    def repay(self) -> None:
        if self.pid != os.getpid():  # a forked process leaves its parent's memory alone
            return
        if self.log:
            self.log.record("release", **self.facts, deferred=self.deferred)
        given, self.given = self.given, None
        if self.allocator.free:
            try:
                if self.device:
                    from ams.tensors.memory import finish_work

                    finish_work(self.device)
                self.allocator.free(given)
            except Exception:  # this may run in the garbage collector, which has no caller
                log.exception("the allocator %s failed to free a buffer", self.allocator.name)


class Buffer:
    """`bytes` is a uint8 array, or on a device a tensor.

    The memory goes back to the allocator that made it, and never while a view of it is alive.
    """

    def __init__(
        self,
        resource: Resource,
        nbytes: int,
        operation: str,
        memory_log: MemoryLog | None = None,
        device: "torch.device | None" = None,
    ) -> None:
        self.resource, self.nbytes, self.device = resource, nbytes, device
        self.allocator = allocator = registry.in_use[resource]
        self._loan = loan = _Loan(allocator, None, device, None, {}, os.getpid())
        size = max(nbytes, _ALIGNMENT)  # to C, no bytes and no memory look the same
        try:
            loan.given = _allocate(allocator, size, device)
            self.bytes, owner, address = _wrap(loan.given, size, device)
        except Exception as error:
            if loan.given is not None:
                loan.repay()
            raise AllocationError(
                f"the {resource.name.lower()} allocator {allocator.name} gave no {size} bytes "
                f"for {operation}: {error}"
            ) from error
        self.facts = loan.facts = {
            "operation": operation,
            "bytes": size,
            "address": address,
            "allocation": next(_ids),
            "allocator": allocator.name,
            "resource": resource.name.lower(),
        }
        loan.log = memory_log
        weakref.finalize(owner, loan.repay).atexit = False
        if memory_log:
            memory_log.record("allocation", **self.facts)

    def release(self) -> None:
        """Give the memory back now, or when the last view that someone has kept is gone."""
        self.bytes = None
        self._loan.deferred = True


def _allocate(allocator: Allocator, nbytes: int, device: "torch.device | None") -> Any:
    if device:
        from ams.tensors.memory import allocate_on

        given = allocate_on(device, allocator.allocate, nbytes)
    else:
        given = allocator.allocate(nbytes)
    if given is None or _address(given) == 0:
        raise MemoryError("it returned a null pointer")
    return given


def _address(given: object) -> int | None:
    if isinstance(given, ctypes.c_void_p):
        return given.value or 0
    return int(given) if isinstance(given, Integral) else None


def _wrap(given: Any, nbytes: int, device: "torch.device | None") -> tuple[Any, object, int]:
    """The bytes, the object that lives as long as any view of them, and their address."""
    address, size = _address(given), nbytes
    data: Any
    if device:
        from ams.tensors.memory import as_bytes

        data = as_bytes(address or given, nbytes, device)
        owner, address, size = data.untyped_storage(), data.data_ptr(), len(data)
    else:
        if address is None:
            array = np.from_dlpack(given) if hasattr(given, "__dlpack__") else given
            array = np.frombuffer(array, np.uint8)
            if not array.flags.writeable:
                raise ValueError("it returned memory that is read-only")
            address, size = array.ctypes.data, len(array)
        data = owner = bytes_at(address, nbytes)
    if size < nbytes:
        raise ValueError(f"it returned only {size}")
    if address % _ALIGNMENT:
        raise ValueError(f"the address {address:#x} is not a multiple of {_ALIGNMENT}")
    return data, owner, address
