"""Memory that is known by its address."""

from types import SimpleNamespace

import numpy as np

from ams.arrays import Array


def bytes_at(address: int, nbytes: int) -> Array:
    """Host memory as a uint8 array that does not own it. Every view refers to this array."""
    interface = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def writeable_view(array: Array) -> Array:
    """The same memory, whatever its flags say. The view keeps `array` alive."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
