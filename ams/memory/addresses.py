"""Memory that is known by its address."""

from types import SimpleNamespace

import numpy as np

from ams.arrays import Array


def array_at(
    address: int, shape: tuple[int, ...], typestr: str, strides: tuple[int, ...] | None = None
) -> Array:
    """Memory as an array that does not own it. Every view refers to this array."""
    interface = {"shape": shape, "strides": strides, "typestr": typestr, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))


def bytes_at(address: int, nbytes: int) -> Array:
    return array_at(address, (nbytes,), "|u1")


def writeable_view(array: Array) -> Array:
    """The same memory, whatever its flags say. The view keeps `array` alive."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
