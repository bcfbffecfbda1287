"""A native model, with its gate, as TorchScript that the LLNL AMS library loads."""

import io
import math
import warnings
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ams.arrays import Array
from ams.model.network import Activation, Layer, Model

_MARGIN = 1e-3  # about the threshold, so that no rounding on their side changes a verdict


def _chain(layers: Iterable[Layer]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for layer in layers:
        linear = nn.Linear(layer.weight.shape[1], layer.bias.size)
        linear.weight = nn.Parameter(torch.tensor(layer.weight), requires_grad=False)
        linear.bias = nn.Parameter(torch.tensor(layer.bias), requires_grad=False)
        activation = {
            Activation.NONE: nn.Identity(),
            Activation.SILU: nn.SiLU(),
            Activation.LEAKY_RELU: nn.LeakyReLU(layer.parameter),
            Activation.TANH: nn.Tanh(),
            Activation.SIGMOID: nn.Sigmoid(),
            Activation.GELU: nn.GELU(),
            Activation.GELU_TANH: nn.GELU("tanh"),
            Activation.SOFTPLUS: nn.Softplus(layer.parameter),
            Activation.ELU: nn.ELU(layer.parameter),
        }[layer.activation]
        modules += [linear, activation]
    return nn.Sequential(*modules)


def _numbers(table: Array) -> list[list[float]]:
    # The 2024 library casts a module's tensors to its own dtype. Plain numbers stay float64.
    return [table[name].tolist() for name in table.dtype.names or ()]


def _warp(x: Tensor, table: Tensor) -> Tensor:
    scaled = x / table[1]
    bent = torch.where(table[0] == 1, torch.log(scaled), torch.asinh(scaled))
    return torch.where(table[0] == 0, x, bent)


def _physical(results: Tensor, x: Tensor, table: Tensor) -> Tensor:
    base = _warp(x.index_select(1, table[4].clamp(min=0).long()), table)
    warped = results * table[3] + table[2] + torch.where(table[4] >= 0, base, 0.0)
    straight = torch.where(table[0] == 1, torch.exp(warped), torch.sinh(warped)) * table[1]
    values = torch.where(table[0] == 0, warped, straight)
    return torch.where(table[5] != 0, torch.round(values), values)


class _Gated(nn.Module):
    inputs: list[list[float]]
    outputs: list[list[float]]

    def __init__(self, model: Model, threshold: float, columns: int) -> None:
        super().__init__()
        gate = model.gate
        # A loader that reads no metadata takes the input's dtype from the first parameter.
        self.wide = nn.Parameter(torch.zeros(1, dtype=torch.float64), requires_grad=False)
        self.inputs, self.outputs = _numbers(model.inputs), _numbers(model.outputs)
        self.body, self.head = _chain(model.layers[:-1]), _chain(model.layers[-1:])
        self.critic = _chain(gate.critic if gate else ())
        self.whitening = _chain([gate.whitening] if gate else ())
        self.gated, self.calibrated = gate is not None, model.threshold is not None
        self.limit, self.gain = (max(gate.limit, 1.0), gate.gain) if gate else (1.0, 0.0)
        self.cut, self.threshold, self.columns = model.threshold or 0.0, float(threshold), columns
        self.margin = _MARGIN
        self.register_buffer("like", torch.zeros(1, dtype=torch.float32))

    @torch.jit.export
    def get_ams_info(self) -> dict[str, str]:
        return {"ams_type": "float64", "ams_device": "cpu"}

    @torch.jit.export
    def get_ams_dtype(self) -> torch.dtype:
        return torch.float64

    @torch.jit.export
    def get_ams_device(self) -> torch.device:
        return torch.device("cpu")

    def forward(self, given: Tensor) -> tuple[Tensor, Tensor]:
        x = given.double()
        ins = torch.tensor(self.inputs, dtype=torch.float64, device=x.device)
        outs = torch.tensor(self.outputs, dtype=torch.float64, device=x.device)
        features = ((_warp(x, ins) - ins[2]) / ins[3]).type_as(self.like)  # type: ignore[arg-type]
        hidden = self.body(features)
        results = self.head(hidden)
        usable = ((x >= ins[4]) & (x <= ins[5]) & torch.isfinite(features)).all(1)
        if self.gated:
            leverage = self.whitening(hidden).square().sum(1)
            usable = usable & (leverage <= self.limit)
            score = self.critic(hidden)[:, 0] + self.gain * torch.log(leverage.clamp(min=1))
        else:
            results, score = results[:, :-1], results[:, -1]
        values = _physical(results.double(), x, outs).type_as(given)
        usable = usable & torch.isfinite(values).all(1) & torch.isfinite(score)
        if self.calibrated:
            ratio = torch.exp(score - self.cut)
            sure, unsure = ratio.clamp(max=1 - self.margin), ratio.clamp(min=1 + self.margin)
            score = torch.where(score < self.cut, sure, unsure) * self.threshold
        # Never NaN, which their `max` rule accepts.
        uncertainty = torch.where(usable, score, math.inf).type_as(given)
        # The 2024 library reads N * n_out numbers from this tensor's memory, whatever its shape.
        # So one column is a view of them all, and no library can misread the file.
        return values, uncertainty.unsqueeze(1).repeat(1, values.size(1))[:, : self.columns]


def encode_torchscript(model: Model, threshold: float, *, per_output: bool) -> bytes:
    """A module that gives `(prediction, uncertainty)`, with one uncertainty for a row or for each
    output. For a calibrated model, that is below `threshold` just where the native gate accepts.
    """
    module = _Gated(model, threshold, model.schema.n_outputs if per_output else 1).eval()
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")  # deprecated, but all that they load
        torch.jit.save(torch.jit.script(module), image)
    return image.getvalue()
