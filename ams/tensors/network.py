"""What a native model computes, in torch: for device tensors, and for the TorchScript export.

It follows ams/model/reference.py, without the neighbours. The code keeps to what TorchScript
compiles, so constants are attributes. It selects by arithmetic, since indexing with a mask would
wait for the device.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ams.arrays import Array
from ams.model.network import Activation, Constraints, Layer, Model, Transform
from ams.model.reference import LEAST_ERROR
from ams.tensors.constraints import Projection, allowed_error, in_tolerances


def model_tables(model: Model) -> list[Array]:
    """The float64 matrices that `TorchModel` takes with each call.

    They are the input transforms, the output transforms, the limits (rtol, atol, low and high),
    each with a column for each of the model's; and the laws.
    """
    constraints = model.constraints or Constraints.none(model.schema)
    tolerance = np.zeros((2, model.schema.n_outputs))
    if model.tolerance:
        tolerance[0], tolerance[1] = model.tolerance.rtol, model.tolerance.atol
    transforms = [np.array(table.tolist()).T for table in (model.inputs, model.outputs)]
    return [*transforms, np.vstack([tolerance, constraints.bounds.T]), constraints.laws]


class _Linear(nn.Module):
    """Unlike `nn.Linear`, it draws no initial weights from the application's random generator."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(layer.weight), requires_grad=False)
        self.bias = nn.Parameter(torch.tensor(layer.bias), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


def _chain(layers: Iterable[Layer]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for layer in layers:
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
        modules += [_Linear(layer), activation]
    return nn.Sequential(*modules)


class _Transforms(nn.Module):
    """Applies a table of column transforms. A kind that no column has is skipped."""

    def __init__(self, columns: Array) -> None:
        super().__init__()
        self.log, self.asinh, self.root = (
            Transform.LOG.value,
            Transform.ASINH.value,
            Transform.ROOT.value,
        )
        self.has_log, self.has_asinh, self.has_root = (
            kind in columns["transform"] for kind in (self.log, self.asinh, self.root)
        )

    def transform(self, x: Tensor, table: Tensor) -> Tensor:
        kind, unit = table[0], table[1]
        if self.has_log:
            x = torch.where(kind == self.log, torch.log(x / unit), x)
        if self.has_asinh:
            x = torch.where(kind == self.asinh, torch.asinh(x / unit), x)
        if self.has_root:
            x = torch.where(kind == self.root, (x.clamp(min=0) + unit).sqrt().sqrt(), x)
        return x

    def inverse_transform(self, x: Tensor, table: Tensor) -> Tensor:
        kind, unit = table[0], table[1]
        if self.has_log:
            x = torch.where(kind == self.log, torch.exp(x) * unit, x)
        if self.has_asinh:
            x = torch.where(kind == self.asinh, torch.sinh(x) * unit, x)
        if self.has_root:
            x = torch.where(kind == self.root, x * x * x * x.abs() - unit, x)
        return x


class TorchModel(nn.Module):
    """A native model. `dtype` is that of the inputs and the tables that it will be given.

    The tables are no buffers, because a program that casts the module would round them.
    """

    def __init__(self, model: Model, dtype: torch.dtype = torch.float64) -> None:
        super().__init__()
        gate, ensemble = model.gate, model.ensemble
        self.has_gate, self.has_ensemble = gate is not None, ensemble is not None
        self.has_constraints = model.constraints is not None
        self.input_transforms, self.output_transforms = (
            _Transforms(model.inputs),
            _Transforms(model.outputs),
        )
        self.body, self.head = _chain(model.layers[:-1]), _chain(model.layers[-1:])
        self.second_member = _chain(ensemble.layers if ensemble else ())
        self.error_estimator = _chain(gate.error_estimator if gate else ())
        self.whitening = _chain([gate.whitening] if gate else ())
        self.projection = Projection(dtype)
        self.limit = float(max(gate.limit, 1)) if gate else 1.0
        self.gain, self.least_error = float(gate.gain) if gate else 0.0, LEAST_ERROR
        self.like_weights: Tensor
        self.register_buffer("like_weights", torch.zeros(1, dtype=torch.float32))

    def forward(self, x: Tensor, tables: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The outputs and the scores; which rows are novel; and in which all is finite."""
        inputs, outputs, limits, laws = tables
        shift, scale, low, high = inputs[2], inputs[3], inputs[4], inputs[5]
        novel = ((x < low) | (x > high)).any(1)
        features = ((self.input_transforms.transform(x, inputs) - shift) / scale).type_as(
            self.like_weights
        )
        hidden = self.body(features)
        results = self.head(hidden)
        if self.has_gate:
            scores = self.error_estimator(hidden)[:, 0]
        elif self.has_ensemble:
            scores = torch.full_like(results[:, 0], -torch.inf)
        else:
            results, scores = results[:, :-1], results[:, -1]

        base, whole = outputs[4], outputs[5] != 0
        baseline = self.output_transforms.transform(
            x.index_select(1, base.clamp(min=0).long()), outputs
        )
        baseline = baseline.masked_fill(base < 0, 0)
        values, errors = self._physical(results, baseline, outputs), torch.zeros_like(x[:, 0])
        if self.has_ensemble:
            second = self._physical(self.second_member(features), baseline, outputs)
            mean = 0.5 * values + 0.5 * second
            errors = in_tolerances(values - second, allowed_error(mean, limits))
            values = torch.where(whole, mean.round(), mean)
        finite = x.isfinite().all(1) & features.isfinite().all(1) & values.isfinite().all(1)
        if self.has_constraints:
            values, moved = self.projection(x, values, limits, laws)
            errors = errors + moved

        if self.has_ensemble or self.has_constraints:
            estimate = (errors.clamp(max=1e30) + self.least_error).log()
            scores = torch.maximum(scores, estimate.type_as(scores))
        if self.has_gate:
            leverage = self.whitening(hidden).square().sum(1)
            novel = novel | (leverage > self.limit)
            scores = scores + self.gain * leverage.clamp(min=1).log()
        return values, scores, novel, finite & scores.isfinite()

    def _physical(self, results: Tensor, baseline: Tensor, outputs: Tensor) -> Tensor:
        shift, scale, whole = outputs[2], outputs[3], outputs[5] != 0
        transformed = results.type_as(baseline) * scale + shift + baseline
        values = self.output_transforms.inverse_transform(transformed, outputs)
        return torch.where(whole, values.round(), values)
