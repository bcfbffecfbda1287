"""Adapts torch tensors and other DLPack arrays to the arrays that AMS works on, without a copy."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ams.arrays import Array, Values
from ams.errors import InputError
from ams.executor.array_ops import HOST, ArrayOps
from ams.memory.addresses import writeable_view

# DLPack's numbers for memory that the host can read: its own, and that pinned by CUDA or ROCm.
HOST_DEVICES = frozenset({1, 3, 11})
_CUDA_MANAGED = 13
# Packages whose arrays must never change, although their DLPack capsules do not say so.
_IMMUTABLE = frozenset({"jax", "jaxlib", "tensorflow"})

Maker = Callable[[Values], Any]  # from an array that AMS works on to one of the caller's kind


@dataclass(slots=True)
class ArrayAdapter:
    """One of the caller's arrays, with the view of it that AMS works on.

    Attributes:
        original: The caller's array.
        values: A NumPy array or a tensor that shares its memory.
        ops: The array operations of the memory that it is in.
        make: Converts rows of `values` to the caller's kind of array. None if they need no change.
        read_only: Whether writing is forbidden although the flags of `values` allow it.
    """

    original: Any
    values: Values
    ops: ArrayOps = HOST
    make: Maker | None = None
    read_only: bool = False

    def to_user(self, values: Values) -> Any:
        """Rows of this field as the caller's kind of array."""
        if values is self.values:
            return self.original
        return self.make(values) if self.make else values


def has_dlpack(value: object) -> bool:
    """Whether it is an array of some library other than NumPy."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)


def adapt_array(value: Any) -> ArrayAdapter:
    """See a field as a NumPy array if it is on the host, and else as a tensor.

    An error's text is meant to follow the field's name.
    """
    if isinstance(value, np.ndarray):
        return ArrayAdapter(value, value)
    if not has_dlpack(value):
        raise InputError(
            "must be a NumPy array, a torch tensor or an array with DLPack, but is of type "
            f"{type(value).__name__}"
        )
    torch = sys.modules.get("torch")
    tensor = torch is not None and isinstance(value, torch.Tensor)
    if tensor and value.requires_grad:
        value = value.detach()
    try:
        ops, read_only, device_type = HOST, False, _device_type(value, tensor)
        if device_type in HOST_DEVICES or (device_type == _CUDA_MANAGED and _on_host(value)):
            values: Values = np.from_dlpack(value) if tensor else _host_view(value)
            make = torch.from_numpy if torch and tensor else _maker(value)
        else:
            from ams.tensors.device import on_device

            values, ops, read_only = on_device(value)
            # The physics gets an alias, so that no gradient's history sticks to a buffer.
            make = type(values).detach if tensor else _maker(value)
    except InputError:
        raise
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        dtype = f" of {value.dtype}" if hasattr(value, "dtype") else ""
        raise InputError(
            f"is a {type(value).__name__}{dtype} that cannot be read: {error}"
        ) from None
    read_only = read_only or _package(value) in _IMMUTABLE
    # Without `make`, the physics gets `values` in every call, so that it always sees one type.
    return ArrayAdapter(value if make else values, values, ops, make, read_only)


def _device_type(value: Any, tensor: bool) -> int:
    if tensor and not value.is_meta:  # torch's own answer takes microseconds
        return 1 if value.is_cpu else 0
    return int(value.__dlpack_device__()[0])


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _on_host(managed: Any) -> bool:
    """Whether to read managed memory on the host, because torch cannot reach its device."""
    from ams.tensors.device import has_cuda

    if has_cuda():
        return False
    try:
        if make := _maker(managed):
            make(np.zeros(1))
    except Exception as error:  # each library has its own
        raise InputError(
            f"is in managed memory, and its library takes no rows from the host ({error}); "
            "install a torch with CUDA"
        ) from None
    return True


def _host_view(value: Any) -> Array:
    """Before DLPack 1.0 nothing said whether memory may be written, and NumPy assumes not."""
    array = np.from_dlpack(value)
    if not array.flags.writeable:
        try:
            versioned = "versioned" in repr(value.__dlpack__(max_version=(1, 0)))
        except TypeError:
            versioned = False
        if not versioned:
            return writeable_view(array)
    return array


def _maker(value: Any) -> Maker | None:
    """The `from_dlpack` of the array's library."""
    namespace = value.__array_namespace__() if hasattr(value, "__array_namespace__") else None
    homes = (namespace, type(value), sys.modules.get(_package(value)))
    return next((home.from_dlpack for home in homes if hasattr(home, "from_dlpack")), None)  # type: ignore[union-attr]
