"""A TorchScript model under any contract of LLNL AMS, with its policy for uncertainty."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ams.errors import FormatError, InputError
from ams.tensors.modules import load_network

# From a batch and what the model made of it, the uncertainty of each row.
Uncertainty = Callable[[Tensor, Any], Tensor]

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_NUMBERED = {6: torch.float32, 7: torch.float64}  # TorchScript returns a dtype as its number


class TheirModel(torch.nn.Module):
    """Returns `(prediction, uncertainty)`. By default the uncertainty is the model's own."""

    def __init__(self, path: Path, uncertainty: Uncertainty | None) -> None:
        super().__init__()
        network = load_network(path)
        self._model: Any = network.forward
        self._uncertainty = uncertainty
        if dtype := _declared_dtype(self._model, path) or network.dtype:
            # The back end feeds a module in the dtype, and on the device, of its first parameter.
            self.like = torch.nn.Parameter(torch.empty(0, dtype=dtype, device=network.device))

    def forward(self, x: Tensor) -> Any:
        result = self._model(x)
        if self._uncertainty:
            return result if isinstance(result, Tensor) else result[0], self._uncertainty(x, result)
        # Only under the contract with get_ams_dtype may a model have no uncertainty.
        if isinstance(result, Tensor) and not hasattr(self._model, "get_ams_info"):
            if not hasattr(self._model, "get_ams_dtype"):
                raise InputError("it gives no uncertainty, so it needs a uq_type in AMS_OBJECTS")
            return result, x.new_zeros(len(x))
        return result


def _declared_dtype(model: Any, path: Path) -> torch.dtype | None:
    if hasattr(model, "get_ams_info"):
        name = model.get_ams_info().get("ams_type")
        if name not in _DTYPES:
            raise FormatError(f"the ams_type of {path} is {name!r}, not float32 or float64")
        return _DTYPES[name]
    if hasattr(model, "get_ams_dtype"):
        return _NUMBERED.get(model.get_ams_dtype())
    return None


def _aggregate(values: Tensor, *, mean: bool) -> Tensor:
    return values.mean(1) if mean else values.amax(1)  # both pass a NaN on


def spread(*, mean: bool) -> Uncertainty:
    """deltaUQ: the model returns `(mean, stdev)`."""

    def uncertainty(x: Tensor, result: Any) -> Tensor:
        if isinstance(result, Tensor) or len(result) != 2:
            raise InputError("with deltaUQ it must return two tensors, (mean, stdev)")
        return _aggregate(result[1].reshape(len(x), -1), mean=mean)

    return uncertainty


def chance(seed: list[int] | None) -> Uncertainty:
    """random: the threshold is the share of the rows that is accepted."""
    random = np.random.default_rng(seed)
    return lambda x, _: torch.from_numpy(random.random(len(x), np.float32))


def distance(path: Path, neighbours: int, *, mean: bool) -> Uncertainty:
    """faiss: the distances to the nearest points of an index, as the index gives them."""
    try:
        faiss = importlib.import_module("faiss")
    except ImportError:
        raise InputError("faiss needs faiss-cpu: install AMS with the extra `faiss`") from None
    try:
        index = faiss.read_index(str(path))
    except (RuntimeError, MemoryError) as error:
        raise FormatError(f"cannot load the faiss index {path}: {error}") from None
    if not 1 <= neighbours <= index.ntotal:
        raise InputError(f"neighbours is {neighbours}, but {path} has {index.ntotal} points")

    def uncertainty(x: Tensor, _: Any) -> Tensor:
        if x.shape[1] != index.d:
            raise InputError(f"the index {path} has {index.d} columns, not {x.shape[1]}")
        points = x.float().cpu()
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            distances, found = index.search(points.nan_to_num().numpy(), neighbours)
        finally:
            faiss.omp_set_num_threads(threads)
        distances[(found < 0) | ~points.isfinite().all(1, keepdim=True).numpy()] = np.inf
        return _aggregate(torch.from_numpy(distances), mean=mean)

    return uncertainty
