"""The `ArrayOps` of a device. A call's rows stay there, apart from those that are collected."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ams.arrays import Array, dtype_name
from ams.errors import InputError
from ams.floats import quiet_floats
from ams.memory.allocators import Resource
from ams.memory.workspace import Key, Workspace
from ams.model.backend import Backend
from ams.model.network import Model
from ams.tensors.dlpack import import_array
from ams.tensors.memory import finish_work
from ams.tensors.precision import full_float32
from ams.tensors.rows import join, widest
from ams.tensors.torch_backend import TorchBackend

_FLOATS = (torch.float32, torch.float64)
_DTYPES = (*_FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Device:
    """`ams.executor.array_ops.ArrayOps` says what the methods do."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._wide = device, widest(device)

    def __str__(self) -> str:
        return f"the device {self._device}"

    def open_backend(self, model: Model) -> Backend:
        return TorchBackend(model, self._device)

    def predict(
        self,
        workspace: Workspace,
        backend: Backend,
        inputs: list[Tensor],
        outputs: list[Tensor],
        threshold: float,
    ) -> tuple[list[Tensor], Tensor, Tensor, int]:
        def array(key: Key, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
            made: Tensor = workspace.array(key, tuple(shape), dtype, Resource.DEVICE, self._device)
            return made

        rows = inputs[0].shape[:1]
        verdicts, scores = array("verdicts", rows, torch.uint8), array("scores", rows, _FLOATS[0])
        answers = [
            array(("answers", i), f.shape, f.dtype if f.dtype in _FLOATS else self._wide)
            for i, f in enumerate(outputs)
        ]
        # A user's own torch model keeps the precision that the user has chosen.
        with full_float32() if isinstance(backend, TorchBackend) else nullcontext():
            misses = backend.predict(inputs, answers, threshold, verdicts, scores)
        return list(map(_converted, answers, outputs)), verdicts, scores, misses

    def mask(self, index: Array, rows: int) -> Tensor:
        mask = torch.zeros(rows, dtype=torch.bool, device=self._device)
        return mask.index_fill_(0, self.take(index), True)

    def rows_of(self, mask: Tensor) -> Tensor:
        return mask.nonzero()[:, 0]

    def buffer(self, workspace: Workspace, key: Key, rows: int, like: Tensor) -> Tensor:
        shape = (rows, *like.shape[1:])
        made: Tensor = workspace.array(key, shape, like.dtype, Resource.DEVICE, self._device)
        return made

    def fetch(self, workspace: Workspace, values: Tensor) -> Array:
        dtype = np.dtype(dtype_name(values))
        pinned: Array = workspace.array("staging", tuple(values.shape), dtype, Resource.PINNED)
        torch.from_numpy(pinned).copy_(values)
        return pinned.copy()

    def matrix(self, workspace: Workspace, fields: Sequence[Tensor]) -> Array:
        single = all(field.dtype == torch.float32 for field in fields)
        with quiet_floats():
            return self.fetch(workspace, join(fields, torch.float32 if single else self._wide))

    def take(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self._device, self._wide if array.dtype == np.float64 else tensor.dtype)

    def overlap(self, a: Tensor, b: Tensor) -> bool:
        return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()

    def finish(self) -> None:
        finish_work(self._device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self._device)

    def constant(self, value: float, shape: tuple[int, ...]) -> Tensor:
        return torch.full((), value, dtype=self._wide, device=self._device).expand(shape)

    def concatenate(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second])

    def snapshot(self, field: Tensor) -> Tensor:
        return field.clone(memory_format=torch.contiguous_format)

    def undo(self, field: Tensor, snapshot: Tensor) -> bool:
        now, before = (x.view(-1).view(torch.uint8) for x in (self.snapshot(field), snapshot))
        if changed := not torch.equal(now, before):
            field.copy_(snapshot)
        return changed


_device = cache(Device)


def on_device(value: object) -> tuple[Tensor, Device, bool]:
    """A tensor that shares the value's memory, where that is, and whether it is read-only."""
    tensor, read_only = (value, False) if isinstance(value, Tensor) else import_array(value)
    if tensor.layout != torch.strided:
        raise InputError(f"must be dense, but has the layout {tensor.layout}")
    if tensor.dtype not in _DTYPES:
        raise InputError(
            f"must hold float32, float64, signed integers, uint8 or booleans, not {tensor.dtype}"
        )
    return tensor, _device(tensor.device), read_only


def has_cuda() -> bool:
    return torch.cuda.is_available()


def _converted(values: Tensor, like: Tensor) -> Tensor:
    if like.dtype in _FLOATS:
        return values
    with quiet_floats():
        if like.dtype == torch.bool:
            return values > 0.5
        limits = torch.iinfo(like.dtype)
        highest = math.nextafter(limits.max + 1.0, 0)
        return values.round().clamp(limits.min, highest).to(like.dtype)
