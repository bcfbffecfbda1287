"""Device and pinned memory, through torch."""

from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from ams.errors import InputError
from ams.memory.addresses import bytes_at
from ams.tensors.dlpack import CheckedArray


def device_bytes(nbytes: int) -> torch.Tensor:
    """Memory on the device that `allocate_on` has made current."""
    return torch.empty(nbytes, dtype=torch.uint8)


def pinned_bytes(nbytes: int) -> object:
    """Ordinary memory stands in where there is nothing to pin for."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
    return np.empty(nbytes, np.uint8)


def allocate_on(device: torch.device, allocate: Callable[[int], Any], nbytes: int) -> Any:
    """Call an allocator with the device current, for torch and for the CUDA runtime."""
    with ExitStack() as stack:
        stack.enter_context(device)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        return allocate(nbytes)


def as_bytes(memory: Any, nbytes: int, device: torch.device) -> torch.Tensor:
    """An address or an array as a uint8 tensor, with a storage object of its own."""
    with torch.inference_mode(False):  # the buffer outlives the mode of the call that made it
        if not isinstance(memory, int):
            # A tensor's own `__dlpack__` works only while its device is the current one.
            source = to_dlpack(memory) if isinstance(memory, torch.Tensor) else CheckedArray(memory)
            return from_dlpack(source).view(-1).view(torch.uint8)[:nbytes]
        if device.type == "cpu":
            return torch.from_numpy(bytes_at(memory, nbytes))
        if device.type != "cuda":
            raise InputError(f"on {device} it must return an array, and not an address")
        interface = {"shape": (nbytes,), "typestr": "|u1", "data": (memory, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)


def typed(data: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Bytes as a tensor that may be written in any mode."""
    with torch.inference_mode(False):
        return data.view(dtype).view(shape)


def finish_work(device: torch.device) -> None:
    """Wait until nothing that is queued on the device can still touch a buffer."""
    if device.type != "cpu":
        getattr(torch, device.type).synchronize(*([] if device.type == "mps" else [device]))
