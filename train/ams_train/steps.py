"""Steps of the SOAP optimiser on a small SiLU network, in C and, as its oracle, in NumPy.

SOAP is Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024). The networks are so small
that the overhead of a framework would exceed their arithmetic.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ams.arrays import Array
from ams.model.backend import chosen_kernel
from ams_train._descent import advance as _advance_in_c
from ams_train.buffers import BufferLayout, ParameterBuffers

BETA1 = 0.97
BETA2 = 0.97  # the decay of the second moments and of Shampoo's factors

# The names of the buffers. `gradients` and `rotated` are recomputed in every step.
ELEMENTWISE = ("weights", "first", "second", "gradients", "rotated")
SQUARE = ("factors", "bases")  # a left and a right matrix for each layer
PERSISTENT = (*ELEMENTWISE[:3], *SQUARE)  # what a checkpoint must hold


@dataclass(frozen=True)
class Loss:
    """The loss function, which also fixes the columns of the training table.

    With a `quantile` it is a smoothed pinball loss, and the table holds inputs and targets.

    Otherwise the table also holds each target's scale, and the loss is robust. For e = scaled error
    / `knee`, its gradient is proportional to e / (1 + e**2) ** 0.75. That fades for large errors,
    so rows at a discontinuity cannot spoil the fit of the rest.
    """

    knee: float = 1.0
    quantile: float = 0.0


def buffer_layouts(widths: Sequence[int]) -> tuple[BufferLayout, BufferLayout]:
    """The layouts of the elementwise buffers and of the square factors and bases.

    A layer is one matrix, with a row for each input and a last row for the bias.
    """
    shapes = [(n_in + 1, n_out) for n_in, n_out in itertools.pairwise(widths)]
    return BufferLayout(shapes), BufferLayout((side, side) for shape in shapes for side in shape)


class Variables:
    """A network's weights and SOAP's state for them. The moments are in the rotated space."""

    def __init__(self, widths: list[int]) -> None:
        elementwise, square = map(ParameterBuffers, buffer_layouts(widths), (ELEMENTWISE, SQUARE))
        self.widths = widths
        self.flat, self.parts = elementwise.flat | square.flat, elementwise.parts | square.parts


class Optimizer(Protocol):
    """The interface of a back end that trains `Variables` on one table."""

    def advance(self, order: Array, rates: Array, first_step: int, loss: Loss) -> Array:
        """Take steps, as the function `advance` does."""

    def update_bases(self) -> None:
        """Recompute the eigenbases from the factors, and rotate the first moments into them."""

    def synchronize(self) -> None:
        """Copy the state back to the `Variables`, if the optimiser works on copies."""


@dataclass(frozen=True)
class NativeOptimizer:
    """The `Optimizer` that runs `advance` on one core."""

    variables: Variables
    table: Array

    def advance(self, order: Array, rates: Array, first_step: int, loss: Loss) -> Array:
        return advance(self.variables, self.table, order, rates, first_step, loss)

    def update_bases(self) -> None:
        parts, rotations = self.variables.parts, []
        for factor, basis in zip(parts["factors"], parts["bases"], strict=True):
            # The small eigenvalues matter most, and float32 would lose them.
            new = np.linalg.eigh(factor.astype(np.float64))[1].astype(np.float32)
            rotations.append(new.T @ basis)
            basis[:] = new
        for first, left, right in zip(parts["first"], rotations[::2], rotations[1::2], strict=True):
            first[:] = left @ first @ right.T

    def synchronize(self) -> None:
        """Nothing to copy: this optimiser works in place."""


def advance(
    variables: Variables, table: Array, order: Array, rates: Array, first_step: int, loss: Loss
) -> Array:
    """Take one step for each row of `order`, which holds a batch's indices into `table`.

    The bases stay fixed. Returns the largest scaled error in each row of the last batch, or zeros
    for a quantile loss.
    """
    worst, kernel = np.zeros(order.shape[1], np.float32), chosen_kernel()
    if kernel != "numpy":
        buffers = [variables.flat[name] for name in ELEMENTWISE + SQUARE]
        numbers = first_step, BETA1, BETA2, loss.knee, loss.quantile
        _advance_in_c(kernel, variables.widths, *buffers, worst, table, order, rates, *numbers)  # type: ignore[arg-type,call-arg]
        return worst
    for step, (rows, rate) in enumerate(zip(order, rates, strict=True), first_step):
        _differentiate(variables, table[rows], loss, worst)
        _update(variables, step, rate)
    return worst


def _sigmoid(x: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * x)
    return result


def _differentiate(variables: Variables, batch: Array, loss: Loss, worst: Array) -> None:
    weights, gradients = variables.parts["weights"], variables.parts["gradients"]
    n_in, n_out = variables.widths[0], variables.widths[-1]
    inputs, slopes = [batch[:, :n_in]], []
    for matrix in weights[:-1]:
        sums = inputs[-1] @ matrix[:-1] + matrix[-1]
        share = _sigmoid(sums)
        inputs.append(sums * share)
        slopes.append(share + inputs[-1] * (1 - share))
    errors = inputs[-1] @ weights[-1][:-1] + weights[-1][-1] - batch[:, n_in : n_in + n_out]
    if loss.quantile:
        delta = _sigmoid(8 * errors) - loss.quantile
    else:
        scales = batch[:, n_in + n_out :]
        worst[:] = np.abs(errors * scales).max(axis=1)
        errors = np.clip(errors * scales / loss.knee, -1e6, 1e6)
        delta = errors * scales / (errors * errors + 1) ** 0.75
    for i in reversed(range(len(weights))):
        gradients[i][:-1], gradients[i][-1] = inputs[i].T @ delta, delta.sum(axis=0)
        if i:
            delta = (delta @ weights[i][:-1].T) * slopes[i - 1]


def _update(variables: Variables, step: int, rate: float) -> None:
    parts, flat = variables.parts, variables.flat
    factors, us, vs = parts["factors"], parts["bases"][::2], parts["bases"][1::2]
    for i, gradient in enumerate(parts["gradients"]):
        if step % 2 == 0:
            factors[2 * i][:] = BETA2 * factors[2 * i] + gradient @ gradient.T
            factors[2 * i + 1][:] = BETA2 * factors[2 * i + 1] + gradient.T @ gradient
        parts["rotated"][i][:] = us[i].T @ gradient @ vs[i]
    first, second, direction = flat["first"], flat["second"], flat["rotated"]
    first += (1 - BETA1) * (direction - first)
    second[:] = BETA2 * second + (1 - BETA2) * direction * direction
    direction[:] = -rate * first / (np.sqrt(second) + 1e-12)
    for matrix, u, rotated, v in zip(parts["weights"], us, parts["rotated"], vs, strict=True):
        matrix += u @ rotated @ v.T
