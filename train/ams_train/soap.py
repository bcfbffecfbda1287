"""A small MLP trained by SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024).

The networks are so small that autograd's overhead would exceed their arithmetic, so the
backward pass is written out.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ams.arrays import Array
from ams.model.network import Activation, Layer

BATCH = 256
_MOMENTUM = 0.97
_MEMORY = 0.97  # of the second moments and of the factors
_REBASE_STEPS = 12
_WARM_UP_STEPS = 30
_BATCHES_AT_ONCE = 32

# From the network's output and the batch's other columns, both [columns, BATCH], to the
# gradient of the loss with respect to that output.
Gradient = Callable[[Tensor, Tensor], Tensor]


def random_layers(widths: Sequence[int], random: np.random.Generator) -> list[Layer]:
    """A SiLU network whose outputs start near zero."""
    layers = []
    for index, (n_in, n_out) in enumerate(itertools.pairwise(widths), start=2):
        last = index == len(widths)
        spread = (0.1 if last else 1.0) / math.sqrt(n_in + 1)
        values = random.normal(0, spread, (n_out, n_in + 1)).astype(np.float32)
        activation = Activation.NONE if last else Activation.SILU
        layers.append(Layer(values[:, :-1], values[:, -1], activation))
    return layers


class _Arena:
    """One flat buffer, seen as a matrix for each layer, so that elementwise steps are fused."""

    def __init__(self, shapes: list[tuple[int, int]]) -> None:
        sizes = [rows * columns for rows, columns in shapes]
        self.flat = torch.zeros(sum(sizes))
        pieces = zip(torch.split(self.flat, sizes), shapes, strict=True)
        self.layers = [piece.view(shape) for piece, shape in pieces]


class _Soap:
    """Keeps both moments in the rotated space."""

    def __init__(self, weights: _Arena, gradients: _Arena, shapes: list[tuple[int, int]]) -> None:
        self._weights, self._gradients = weights.layers, gradients.layers
        self._rotated, self._first, self._second = (_Arena(shapes) for _ in range(3))
        self._factors = [(torch.zeros(a, a), torch.zeros(b, b)) for a, b in shapes]
        self._bases = [(torch.eye(a), torch.eye(b)) for a, b in shapes]
        self._steps = 0

    def step(self, rate: float) -> None:
        if self._steps % 2 == 0:
            for gradient, (left, right) in zip(self._gradients, self._factors, strict=True):
                left.addmm_(gradient, gradient.T, beta=_MEMORY)
                right.addmm_(gradient.T, gradient, beta=_MEMORY)
        if self._steps % _REBASE_STEPS == 0 or self._steps in (2, 6):
            self._rebase()
        self._steps += 1

        rotated = self._rotated
        for gradient, out, (u, v) in zip(self._gradients, rotated.layers, self._bases, strict=True):
            torch.mm(torch.mm(u.T, gradient), v, out=out)
        self._first.flat.lerp_(rotated.flat, 1 - _MOMENTUM)
        self._second.flat.mul_(_MEMORY).addcmul_(rotated.flat, rotated.flat, value=1 - _MEMORY)
        torch.div(self._first.flat, self._second.flat.sqrt().add_(1e-12), out=rotated.flat)
        rate *= math.sqrt(1 - _MEMORY**self._steps) / (1 - _MOMENTUM**self._steps)
        for weight, update, (u, v) in zip(self._weights, rotated.layers, self._bases, strict=True):
            weight.addmm_(torch.mm(u, update), v.T, alpha=-rate)

    def _rebase(self) -> None:
        for index, (factors, first) in enumerate(
            zip(self._factors, self._first.layers, strict=True)
        ):
            old_u, old_v = self._bases[index]
            u, v = (_eigenvectors(factor) for factor in factors)
            first.copy_((u.T @ old_u) @ first @ (old_v.T @ v))
            self._bases[index] = (u, v)


def _eigenvectors(factor: Tensor) -> Tensor:
    # The small eigenvalues matter most, and float32 would lose them.
    vectors: Tensor = torch.linalg.eigh(factor.double())[1].float()
    return vectors


@torch.inference_mode()
def descend(
    layers: Sequence[Layer],
    table: Array,
    gradient: Gradient,
    steps: int,
    rate: float,
    random: np.random.Generator,
    odds: Array | None = None,
) -> list[Layer]:
    """Train SiLU layers with a linear last one.

    `table` is float32 `[rows, columns]`: the network's inputs, then what `gradient` needs.
    `odds` are the rows' chances of being in a batch.
    """
    shapes = [(layer.weight.shape[0], layer.weight.shape[1] + 1) for layer in layers]
    weights, gradients = _Arena(shapes), _Arena(shapes)
    for matrix, layer in zip(weights.layers, layers, strict=True):
        matrix.copy_(torch.from_numpy(np.column_stack([layer.weight, layer.bias])))
    optimiser = _Soap(weights, gradients, shapes)

    # Each layer's input has a last row of ones, which multiplies the bias.
    padded = [torch.ones(columns, BATCH) for _, columns in shapes]
    values, transposed = [x[:-1] for x in padded], [x.T for x in padded]
    backward = [matrix[:, :-1].T for matrix in weights.layers]
    n_in, depth, data = len(values[0]), len(layers), torch.from_numpy(table)
    order = torch.from_numpy(random.choice(len(table), (steps, BATCH), p=odds))
    for step in range(steps):
        if step % _BATCHES_AT_ONCE == 0:
            batches = data[order[step : step + _BATCHES_AT_ONCE]].transpose(1, 2).contiguous()
        batch = batches[step % _BATCHES_AT_ONCE]
        values[0].copy_(batch[:n_in])
        sums = []
        for i in range(depth):
            sums.append(torch.mm(weights.layers[i], padded[i]))
            if i + 1 < depth:
                torch.ops.aten.silu.out(sums[i], out=values[i + 1])
        delta = gradient(sums[-1], batch[n_in:])
        for i in reversed(range(depth)):
            torch.mm(delta, transposed[i], out=gradients.layers[i])
            if i:
                delta = torch.ops.aten.silu_backward.default(backward[i] @ delta, sums[i - 1])
        optimiser.step(rate * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / steps))

    return [
        Layer(matrix[:, :-1].numpy().copy(), matrix[:, -1].numpy().copy(), layer.activation)
        for matrix, layer in zip(weights.layers, layers, strict=True)
    ]
