"""The training loop around the SOAP optimiser: batches, learning rates and basis updates."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.model.network import Activation, Layer
from ams.model.reference import forward
from ams_train.steps import (
    BETA1,
    BETA2,
    ELEMENTWISE,
    PERSISTENT,
    SQUARE,
    Loss,
    NativeOptimizer,
    Optimizer,
    Variables,
    buffer_layouts,
)

_BATCH = 256
_WARM_UP_STEPS = 30
# The bases are renewed after this share of the steps so far, but within these limits.
_BASIS_UPDATE_SHARE, _BASIS_UPDATE_STEPS = 0.2, (4, 32)
_CHUNK_ROWS = 4096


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
class OptimizerState:
    """All that `optimize` needs to resume after `step` steps. The buffers are not copies."""

    step: int
    buffers: dict[str, Array]
    error: float  # the median of the last batch, in tolerances


def optimizer_bytes(widths: Sequence[int]) -> int:
    """The memory that `optimize` allocates for a network's parameters and the optimiser."""
    elementwise, square = buffer_layouts(widths)
    return elementwise.nbytes * len(ELEMENTWISE) + square.nbytes * len(SQUARE)


def worst_errors(layers: Sequence[Layer], table: Array) -> Array:
    """For each row of a table with scales, its largest error in tolerances."""
    n_in, errors = layers[0].weight.shape[1], []
    for rows in np.array_split(table, len(table) // _CHUNK_ROWS + 1):
        targets, scales = np.split(rows[:, n_in:], 2, axis=1)
        errors.append((np.abs(forward(layers, rows[:, :n_in]) - targets) * scales).max(axis=1))
    return np.concatenate(errors)


def optimize(
    layers: Sequence[Layer],
    table: Array,
    steps: int,
    rate: float,
    random: np.random.Generator,
    *,
    quantile: float = 0.0,
    focus: tuple[Array, float] | None = None,
    batch: int = _BATCH,
    min_knee: float = 0.7,
    device: str | None = None,
    resumed: OptimizerState | None = None,
    on_progress: Callable[[OptimizerState], None] | None = None,
) -> list[Layer]:
    """Train a network of SiLU layers with a linear last one, and return the new layers.

    Args:
        table: The float32 training rows, as `Loss` describes them.
        rate: The peak learning rate.
        quantile: If not 0, regress this quantile of the targets.
        focus: The indices of rows to oversample, and their share of each batch.
        min_knee: The loss is quadratic up to this many tolerances, or up to three times the current
            median error if that is larger.
        device: If given, torch takes the steps on it.
        resumed: A state from `on_progress`, of a run with the same shapes and `steps`.
        on_progress: Called with the state every few steps.
    """
    variables = Variables([layers[0].weight.shape[1], *(layer.bias.size for layer in layers)])
    persistent, weights = (
        {name: variables.flat[name] for name in PERSISTENT},
        variables.parts["weights"],
    )
    if resumed:
        step, error = resumed.step, resumed.error
        for name, buffer in persistent.items():
            buffer[:] = resumed.buffers[name]
    else:
        sample = table[:: len(table) // batch + 1]
        step, error = 0, 0.0 if quantile else float(np.median(worst_errors(layers, sample)))
        for basis in variables.parts["bases"]:
            np.fill_diagonal(basis, 1)
        for matrix, layer in zip(weights, layers, strict=True):
            matrix[:-1], matrix[-1] = layer.weight.T, layer.bias

    optimizer = _optimizer(variables, np.ascontiguousarray(table), device)
    rates, seed = _rates(steps, rate), int(random.integers(1 << 63))
    while step < steps:
        if on_progress:
            optimizer.synchronize()
            on_progress(OptimizerState(step, persistent, error))
        if step:
            optimizer.update_bases()
        least, most = _BASIS_UPDATE_STEPS
        count = min(most, max(least, int(_BASIS_UPDATE_SHARE * step)), steps - step) if step else 1
        draws = np.random.default_rng([seed, step])
        order = draws.integers(len(table), size=(count, batch))
        if focus:
            favoured = round(focus[1] * batch)
            order[:, :favoured] = draws.choice(focus[0], (count, favoured))
        loss = Loss(max(min_knee, 3 * error), quantile)
        worst = optimizer.advance(order, rates[step : step + count], step, loss)
        step, error = step + count, float(np.partition(worst, batch // 2)[batch // 2])

    optimizer.synchronize()
    return [
        Layer(matrix[:-1].T.copy(), matrix[-1].copy(), layer.activation)
        for matrix, layer in zip(weights, layers, strict=True)
    ]


def _rates(steps: int, rate: float) -> Array:
    """A warm-up and a linear decay, with Adam's corrections for moments that start at zero."""
    done = np.arange(1, steps + 1)
    schedule = np.minimum(1, done / _WARM_UP_STEPS) * (1 - (done - 1) / steps)
    rates: Array = rate * schedule * np.sqrt(1 - BETA2**done) / (1 - BETA1**done)
    return rates.astype(np.float32)


def _optimizer(variables: Variables, table: Array, device: str | None) -> Optimizer:
    if device is None:
        return NativeOptimizer(variables, table)
    # By default OpenMP's idle threads spin, which makes the steps many times slower if anything
    # else wants their cores. It reads the variable once, when torch is imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from ams_train.torch_steps import TorchOptimizer  # importing torch takes longer than a round

    return TorchOptimizer(variables, table, device)
