"""The kernel's twin in torch, which runs a native model on a device."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ams.arrays import Array, Values
from ams.domain.rows import Reason
from ams.floats import quiet_floats
from ams.model.network import Activation, Layer, Model, Warp
from ams.tensors.rows import deal, join, judge, widest

_CHUNK_VALUES = 1 << 24  # in the widest layer, for one pass

_ACTIVATIONS: dict[Activation, Callable[[Tensor, float], Tensor]] = {
    Activation.NONE: lambda x, _: x,
    Activation.SILU: lambda x, _: functional.silu(x),
    Activation.LEAKY_RELU: functional.leaky_relu,
    Activation.TANH: lambda x, _: x.tanh(),
    Activation.SIGMOID: lambda x, _: x.sigmoid(),
    Activation.GELU: lambda x, _: functional.gelu(x),
    Activation.GELU_TANH: lambda x, _: functional.gelu(x, approximate="tanh"),
    Activation.SOFTPLUS: functional.softplus,
    Activation.ELU: functional.elu,
}


class _Chain:
    def __init__(self, layers: Iterable[Layer], device: torch.device) -> None:
        self._layers = [
            (torch.tensor(x.weight, device=device), torch.tensor(x.bias, device=device), x)
            for x in layers
        ]

    def __call__(self, x: Tensor) -> Tensor:
        for weight, bias, layer in self._layers:
            x = _ACTIVATIONS[layer.activation](functional.linear(x, weight, bias), layer.parameter)
        return x


class _Columns:
    """A table of transforms. It selects by arithmetic, since a mask would wait for the device."""

    def __init__(self, table: Array, device: torch.device) -> None:
        self._table = {
            name: torch.tensor(np.array(table[name]), dtype=widest(device), device=device)
            for name in table.dtype.names or ()
        }
        self._warps = [
            (self["warp"] == kind.value, there, back)
            for kind, there, back in (
                (Warp.LOG, torch.log, torch.exp),
                (Warp.ASINH, torch.asinh, torch.sinh),
            )
            if (table["warp"] == kind).any()
        ]

    def __getitem__(self, name: str) -> Tensor:
        return self._table[name]

    def warp(self, values: Tensor) -> Tensor:
        for chosen, there, _ in self._warps:
            values = torch.where(chosen, there(values / self["unit"]), values)
        return values

    def unwarp(self, values: Tensor) -> Tensor:
        for chosen, _, back in self._warps:
            values = torch.where(chosen, back(values) * self["unit"], values)
        return values


class TwinBackend:
    """A `Backend` whose fields, verdicts and scores are tensors on one device."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._device, self._gate = device, model.gate
        self._inputs = _Columns(model.inputs, device)
        self._outputs = _Columns(model.outputs, device)
        self._base = self._outputs["base"].long()
        self._body = _Chain(model.layers[:-1], device)
        self._head = _Chain(model.layers[-1:], device)
        if model.gate:
            self._critic = _Chain(model.gate.critic, device)
            self._whitening = _Chain([model.gate.whitening], device)
        self._step = _CHUNK_VALUES // max(max(layer.weight.shape) for layer in model.layers)

    def predict(
        self,
        inputs: list[Values],
        outputs: list[Values],
        threshold: float,
        verdicts: Values,
        scores: Values,
        /,
    ) -> int:
        # The model was calibrated in float32, whatever precision the application has asked for.
        with quiet_floats(), torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            for start in range(0, len(verdicts), self._step):
                rows = slice(start, start + self._step)
                verdicts[rows], scores[rows] = self._chunk(
                    join([field[rows] for field in inputs], widest(self._device)),
                    [field[rows] for field in outputs],
                    threshold,
                )
        return int(torch.count_nonzero(verdicts))

    def _chunk(
        self, inputs: Tensor, outputs: list[Tensor], threshold: float
    ) -> tuple[Tensor, Tensor]:
        first, last = self._inputs, self._outputs
        novel = ((inputs < first["low"]) | (inputs > first["high"])).any(1)
        x = ((first.warp(inputs) - first["shift"]) / first["scale"]).float()
        hidden = self._body(x)
        results = self._head(hidden)
        if gate := self._gate:
            leverage = self._whitening(hidden).square().sum(1)
            novel |= leverage > max(gate.limit, 1)
            scores = self._critic(hidden)[:, 0] + gate.gain * leverage.clamp(min=1).log()
        else:
            results, scores = results[:, :-1], results[:, -1]

        baseline = torch.where(self._base >= 0, last.warp(inputs[:, self._base]), 0)
        values = last.unwarp(results * last["scale"] + last["shift"] + baseline)
        values = torch.where(last["whole"] != 0, values.round(), values)
        finite = x.isfinite().all(1) & deal(torch, values, outputs)
        verdicts = torch.where(novel, Reason.NOVEL.value, judge(torch, finite, scores, threshold))
        return torch.where(inputs.isfinite().all(1), verdicts, Reason.NOT_FINITE.value), scores
