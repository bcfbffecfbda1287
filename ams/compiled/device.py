"""Device memory of compiled code, as torch tensors.

The engine describes it with NumPy arrays, whose addresses nothing on the host may read.
"""

import numpy as np
import torch
from torch import Tensor

from ams.arrays import Array, dtype_name
from ams.errors import InputError
from ams.executor.callback import Physics
from ams.executor.layout import TensorBundle
from ams.memory.addresses import array_at
from ams.tensors.memory import as_bytes, finish_work


def current_device() -> torch.device:
    if not torch.cuda.is_available():
        raise InputError("the tensors are AMS_DEVICE, but torch finds no GPU")
    return torch.device("cuda", torch.cuda.current_device())


class DeviceCall:
    """`orders` has "C" or "F" for each field: how the physics wants its rows packed."""

    def __init__(self, physics: Physics, given: TensorBundle, orders: str) -> None:
        self._physics, self._orders, self._device = physics, orders, current_device()
        self.fields = given.like([_tensor(field, self._device) for field in given.all])
        finish_work(self._device)  # the host's streams are not torch's

    def physics(self, ins: list[Tensor], inouts: list[Tensor], outs: list[Tensor]) -> None:
        rows = TensorBundle(ins, inouts, outs)
        ordered = rows.like(list(map(_in_order, rows.all, self.fields.all, self._orders)))
        described = rows.like(list(map(_description, ordered.all)))
        finish_work(self._device)
        self._physics(described.ins, described.inouts, described.outs)
        finish_work(self._device)
        for target, result in zip(rows.outputs, ordered.outputs, strict=True):
            if result is not target:
                target.copy_(result)


def _tensor(field: Array, device: torch.device) -> Tensor:
    dtype = getattr(torch, field.dtype.name)
    if not field.size:
        return torch.empty(field.shape, dtype=dtype, device=device)
    if min(field.strides) < 0:
        raise InputError("a tensor on a device cannot have a negative stride")
    span = field.itemsize + sum(
        (length - 1) * stride for length, stride in zip(field.shape, field.strides, strict=True)
    )
    flat = as_bytes(field.ctypes.data, span, device).view(dtype)
    return flat.as_strided(field.shape, [stride // field.itemsize for stride in field.strides])


def _in_order(rows: Tensor, given: Tensor, order: str) -> Tensor:
    if (rows.data_ptr(), rows.shape) == (given.data_ptr(), given.shape):
        return rows
    if order == "C":
        return rows.contiguous()
    axes = list(reversed(range(rows.ndim)))
    flipped = rows.permute(axes)
    return rows if flipped.is_contiguous() else flipped.contiguous().permute(axes)


def _description(rows: Tensor) -> Array:
    dtype = np.dtype(dtype_name(rows))
    strides = tuple(stride * dtype.itemsize for stride in rows.stride())
    return array_at(rows.data_ptr(), tuple(rows.shape), dtype.str, strides)
