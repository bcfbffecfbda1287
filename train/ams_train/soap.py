"""A descent from start to end: its batches, its rates and its bases."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.inference.reference import forward
from ams.model.network import Activation, Layer
from ams_train.steps import (
    ELEMENTWISE,
    LASTING,
    MEMORY,
    MOMENTUM,
    SQUARE,
    Loss,
    NativeOptimizer,
    Optimizer,
    Variables,
    plans,
)

_BATCH = 256
_WARM_UP_STEPS = 30
# The bases are renewed after this share of the steps so far, but within these limits.
_REBASE_SHARE, _REBASE_STEPS = 0.2, (4, 32)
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
class State:
    """All that a descent needs to go on after `step` steps. The buffers are the arena's own."""

    step: int
    buffers: dict[str, Array]
    error: float  # the median of the last batch, in tolerances


def arena_bytes(widths: Sequence[int]) -> int:
    """What a descent allocates for a network's parameters and its optimiser."""
    elementwise, square = plans(widths)
    return elementwise.nbytes * len(ELEMENTWISE) + square.nbytes * len(SQUARE)


def worst_errors(layers: Sequence[Layer], table: Array) -> Array:
    """For each row of a table with scales, its largest error in tolerances."""
    n_in, errors = layers[0].weight.shape[1], []
    for rows in np.array_split(table, len(table) // _CHUNK_ROWS + 1):
        targets, scales = np.split(rows[:, n_in:], 2, axis=1)
        errors.append((np.abs(forward(layers, rows[:, :n_in]) - targets) * scales).max(axis=1))
    return np.concatenate(errors)


def descend(
    layers: Sequence[Layer],
    table: Array,
    steps: int,
    rate: float,
    random: np.random.Generator,
    *,
    quantile: float = 0.0,
    focus: tuple[Array, float] | None = None,
    batch: int = _BATCH,
    least_knee: float = 0.7,
    device: str | None = None,
    resumed: State | None = None,
    keep: Callable[[State], None] | None = None,
) -> list[Layer]:
    """Train SiLU layers with a linear last one, on a float32 table as `Loss` describes it.

    `focus` is the index of some rows, and the share of each batch that is drawn from them alone.
    The square loss reaches to `least_knee` tolerances, or to the present error if that is larger.
    With a `device`, torch takes the steps there. `keep` is shown the state every few steps, and a
    descent with the same shapes and `steps` goes on from it as `resumed`.
    """
    variables = Variables([layers[0].weight.shape[1], *(layer.bias.size for layer in layers)])
    lasting, weights = {name: variables.flat[name] for name in LASTING}, variables.parts["weights"]
    if resumed:
        step, error = resumed.step, resumed.error
        for name, buffer in lasting.items():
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
        if keep:
            optimizer.synchronize()
            keep(State(step, lasting, error))
        if step:
            optimizer.rebase()
        least, most = _REBASE_STEPS
        count = min(most, max(least, int(_REBASE_SHARE * step)), steps - step) if step else 1
        draws = np.random.default_rng([seed, step])
        order = draws.integers(len(table), size=(count, batch))
        if focus:
            favoured = round(focus[1] * batch)
            order[:, :favoured] = draws.choice(focus[0], (count, favoured))
        loss = Loss(max(least_knee, 3 * error), quantile)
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
    rates: Array = rate * schedule * np.sqrt(1 - MEMORY**done) / (1 - MOMENTUM**done)
    return rates.astype(np.float32)


def _optimizer(variables: Variables, table: Array, device: str | None) -> Optimizer:
    if device is None:
        return NativeOptimizer(variables, table)
    from ams_train.torch_steps import TorchOptimizer  # importing torch takes longer than a round

    return TorchOptimizer(variables, table, device)
