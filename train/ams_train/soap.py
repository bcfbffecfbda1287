"""A small MLP trained by SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024).

The networks are so small that autograd's overhead would exceed their arithmetic, so the
backward pass is written out.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ams.arrays import Array
from ams.model.network import Activation, Layer
from ams_train.arena import Arena, Plan

BATCH = 256
_MOMENTUM = 0.97
_MEMORY = 0.97  # of the second moments and of the factors
_REBASE_STEPS = 12
_WARM_UP_STEPS = 30
_BATCHES_AT_ONCE = 32

# A buffer for each. The gradients and `rotated` are made anew in every step.
_ELEMENTWISE = ("weights", "first", "second", "gradients", "rotated")
_SQUARE = ("factors", "bases")  # a left and a right matrix for each layer
_LASTING = (*_ELEMENTWISE[:3], *_SQUARE)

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


@dataclass(frozen=True)
class State:
    """All that a descent needs to go on after `step` steps. The buffers are the arena's own."""

    step: int
    buffers: dict[str, Array]


def _plans(widths: Sequence[int]) -> tuple[Plan, Plan]:
    """A layer is one matrix, whose last column is the bias."""
    shapes = [(n_out, n_in + 1) for n_in, n_out in itertools.pairwise(widths)]
    return Plan(shapes), Plan((side, side) for shape in shapes for side in shape)


def arena_bytes(widths: Sequence[int]) -> int:
    """What a descent allocates for a network's parameters and its optimiser."""
    elementwise, square = _plans(widths)
    return elementwise.nbytes * len(_ELEMENTWISE) + square.nbytes * len(_SQUARE)


class _Soap:
    """Keeps both moments in the rotated space."""

    def __init__(self, layers: Sequence[Layer], resumed: State | None) -> None:
        plans = _plans([layers[0].weight.shape[1], *(layer.bias.size for layer in layers)])
        elementwise, square = Arena(plans[0], _ELEMENTWISE), Arena(plans[1], _SQUARE)
        self._flat, self.parts = elementwise.flat | square.flat, elementwise.parts
        self._factors, self._bases = (
            list(zip(square.parts[name][::2], square.parts[name][1::2], strict=True))
            for name in _SQUARE
        )
        self._buffers = {name: self._flat[name].numpy() for name in _LASTING}
        self._steps = resumed.step if resumed else 0
        if resumed:
            for name, buffer in self._buffers.items():
                buffer[:] = resumed.buffers[name]
            return
        for basis in square.parts["bases"]:
            basis.fill_diagonal_(1)
        for matrix, layer in zip(self.parts["weights"], layers, strict=True):
            matrix.copy_(torch.from_numpy(np.column_stack([layer.weight, layer.bias])))

    @property
    def state(self) -> State:
        return State(self._steps, self._buffers)

    def step(self, rate: float) -> None:
        flat, gradients, rotated = self._flat, self.parts["gradients"], self.parts["rotated"]
        if self._steps % 2 == 0:
            for gradient, (left, right) in zip(gradients, self._factors, strict=True):
                left.addmm_(gradient, gradient.T, beta=_MEMORY)
                right.addmm_(gradient.T, gradient, beta=_MEMORY)
        if self._steps % _REBASE_STEPS == 0 or self._steps in (2, 6):
            self._rebase()
        self._steps += 1

        for gradient, out, (u, v) in zip(gradients, rotated, self._bases, strict=True):
            torch.mm(torch.mm(u.T, gradient), v, out=out)
        first, second, direction = flat["first"], flat["second"], flat["rotated"]
        first.lerp_(direction, 1 - _MOMENTUM)
        second.mul_(_MEMORY).addcmul_(direction, direction, value=1 - _MEMORY)
        torch.div(first, torch.sqrt(second, out=direction).add_(1e-12), out=direction)
        for out, update, (u, v) in zip(gradients, rotated, self._bases, strict=True):
            torch.mm(torch.mm(u, update), v.T, out=out)
        rate *= math.sqrt(1 - _MEMORY**self._steps) / (1 - _MOMENTUM**self._steps)
        flat["weights"].add_(flat["gradients"], alpha=-rate)

    def _rebase(self) -> None:
        layers = zip(self._factors, self._bases, self.parts["first"], strict=True)
        for factors, (old_u, old_v), first in layers:
            u, v = (_eigenvectors(factor) for factor in factors)
            first.copy_((u.T @ old_u) @ first @ (old_v.T @ v))
            old_u.copy_(u)
            old_v.copy_(v)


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
    *,
    resumed: State | None = None,
    keep: Callable[[State], None] | None = None,
) -> list[Layer]:
    """Train SiLU layers with a linear last one.

    `table` is float32 `[rows, columns]`: the network's inputs, then what `gradient` needs.
    `odds` are the rows' chances of being in a batch. `keep` is shown the state every few steps,
    and a descent with the same shapes and `steps` goes on from it as `resumed`.
    """
    optimiser = _Soap(layers, resumed)
    weights, gradients = optimiser.parts["weights"], optimiser.parts["gradients"]

    # Each layer's input has a last row of ones, which multiplies the bias.
    padded = [torch.ones(matrix.shape[1], BATCH) for matrix in weights]
    values, transposed = [x[:-1] for x in padded], [x.T for x in padded]
    backward = [matrix[:, :-1].T for matrix in weights]
    n_in, depth, data = len(values[0]), len(layers), torch.from_numpy(table)
    order = torch.from_numpy(random.choice(len(table), (steps, BATCH), p=odds))
    for step in range(optimiser.state.step, steps):
        if step % _BATCHES_AT_ONCE == 0:
            if keep:
                keep(optimiser.state)
            batches = data[order[step : step + _BATCHES_AT_ONCE]].transpose(1, 2).contiguous()
        batch = batches[step % _BATCHES_AT_ONCE]
        values[0].copy_(batch[:n_in])
        sums = []
        for i in range(depth):
            sums.append(torch.mm(weights[i], padded[i]))
            if i + 1 < depth:
                torch.ops.aten.silu.out(sums[i], out=values[i + 1])
        delta = gradient(sums[-1], batch[n_in:])
        for i in reversed(range(depth)):
            torch.mm(delta, transposed[i], out=gradients[i])
            if i:
                delta = torch.ops.aten.silu_backward.default(backward[i] @ delta, sums[i - 1])
        optimiser.step(rate * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / steps))

    return [
        Layer(matrix[:, :-1].numpy().copy(), matrix[:, -1].numpy().copy(), layer.activation)
        for matrix, layer in zip(weights, layers, strict=True)
    ]
