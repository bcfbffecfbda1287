"""Hands a DLPack array to torch, after a look at what torch would abort on or refuse."""

import ctypes
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from ams.errors import InputError

_CUDA, _CUDA_MANAGED = 2, 13
_READ_ONLY = 1


class _DLTensor(ctypes.Structure):
    """As in dlpack.h. An unversioned capsule points at one."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class CheckedArray:
    """Stands between an array and its consumer, which still chooses the stream and the version.

    Managed memory passes as CUDA memory, which it also is: torch knows only the latter.
    """

    def __init__(self, array: Any) -> None:
        self._array = array
        self.read_only = False

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, number = self._array.__dlpack_device__()
        return _CUDA if kind == _CUDA_MANAGED else kind, number

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name)
        if name == b"dltensor_versioned":
            managed = _DLManagedTensorVersioned.from_address(address)
            tensor, self.read_only = managed.dl_tensor, bool(managed.flags & _READ_ONLY)
        else:
            tensor = _DLTensor.from_address(address)
        if tensor.strides and min(tensor.strides[: tensor.ndim], default=0) < 0:
            raise InputError("has a negative stride, which torch cannot view; pass a copy")
        if tensor.device_type == _CUDA_MANAGED:
            tensor.device_type = _CUDA
        return capsule


def import_array(array: Any) -> tuple[torch.Tensor, bool]:
    """A tensor that shares the array's memory, and whether the array says it is read-only."""
    checked = CheckedArray(array)
    return from_dlpack(checked), checked.read_only
