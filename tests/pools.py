"""An application's allocator, for the tests."""

import ctypes

import pytest

from ams.compat.allocators import AMSRegisterAllocator
from ams.memory.allocators import registry

_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype, _LIBC.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
_LIBC.free.restype, _LIBC.free.argtypes = None, [ctypes.c_void_p]


@pytest.fixture(autouse=True)
def fresh_allocators():
    registry.reset()
    yield
    registry.reset()


class Pool:
    """Registers C's malloc, and notes what is asked of it. Freed memory is overwritten."""

    def __init__(self, name, resource="host", priority=0):
        self.requests, self.live = [], {}
        AMSRegisterAllocator(resource, name, self._allocate, self._free, priority)

    def holds(self, address):
        return any(start <= address < start + size for start, size in self.live.items())

    def _allocate(self, nbytes):
        address = _LIBC.malloc(nbytes)
        self.requests.append(nbytes)
        self.live[address] = nbytes
        return address

    def _free(self, address):
        ctypes.memset(address, 255, self.live.pop(address))
        _LIBC.free(address)
