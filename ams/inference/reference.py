"""The kernel's NumPy twin: the oracle of its tests, and the fallback without a compiler."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ams.arrays import Array, as_columns, column_spans, join
from ams.domain.rows import Reason
from ams.floats import quiet_floats
from ams.model.network import Activation, Layer, Model, Warp

_CHUNK_ROWS = 4096
_erfc = np.vectorize(math.erfc, otypes=[np.float32])


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


_ACTIVATIONS: dict[Activation, Callable[[Array, float], Array]] = {
    Activation.NONE: lambda x, _: x,
    Activation.SILU: lambda x, _: x * _sigmoid(x),
    Activation.LEAKY_RELU: lambda x, slope: np.where(x < 0, x * slope, x),
    Activation.TANH: lambda x, _: np.tanh(x),
    Activation.SIGMOID: lambda x, _: _sigmoid(x),
    Activation.GELU: lambda x, _: 0.5 * x * _erfc(-x / math.sqrt(2)),
    Activation.GELU_TANH: lambda x, _: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    Activation.SOFTPLUS: lambda x, beta: np.logaddexp(0, beta * x) / beta,
    Activation.ELU: lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
}


def forward(layers: Iterable[Layer], x: Array) -> Array:
    """Apply layers to float32 rows."""
    for layer in layers:
        x = _ACTIVATIONS[layer.activation](x @ layer.weight.T + layer.bias, layer.parameter)
    return x


def warp(columns: Array, values: Array) -> Array:
    """Bend `[rows, columns]` values as a table of transforms says."""
    result = values.astype(np.float64)
    for kind, function in ((Warp.LOG, np.log), (Warp.ASINH, np.arcsinh)):
        chosen = columns["warp"] == kind
        result[:, chosen] = function(result[:, chosen] / columns["unit"][chosen])
    return result


def unwarp(columns: Array, warped: Array) -> Array:
    """The inverse of `warp`."""
    result = warped.copy()
    for kind, function in ((Warp.LOG, np.exp), (Warp.ASINH, np.sinh)):
        chosen = columns["warp"] == kind
        result[:, chosen] = function(result[:, chosen]) * columns["unit"][chosen]
    return result


def features(columns: Array, inputs: Array) -> Array:
    """What the first layer gets."""
    scaled: Array = (warp(columns, inputs) - columns["shift"]) / columns["scale"]
    return scaled.astype(np.float32)


def baseline(columns: Array, inputs: Array) -> Array:
    """The warped input that each output column builds on, or zero."""
    base = columns["base"].astype(int)
    return np.where(base >= 0, warp(columns, inputs[:, base]), 0)


def _physical(columns: Array, results: Array, inputs: Array) -> Array:
    warped = results * columns["scale"] + columns["shift"] + baseline(columns, inputs)
    values = unwarp(columns, warped)
    return np.where(columns["whole"] != 0, np.rint(values), values)


class ReferenceBackend:
    """A `Backend` in NumPy."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(
        self,
        inputs: list[Array],
        outputs: list[Array],
        threshold: float,
        verdicts: Array,
        scores: Array,
        /,
    ) -> int:
        with quiet_floats():
            for start in range(0, len(verdicts), _CHUNK_ROWS):
                rows = slice(start, start + _CHUNK_ROWS)
                verdicts[rows], scores[rows] = self._chunk(
                    join([field[rows] for field in inputs]),
                    [as_columns(field[rows]) for field in outputs],
                    threshold,
                )
        return int(np.count_nonzero(verdicts))

    def _chunk(self, inputs: Array, outputs: list[Array], threshold: float) -> tuple[Array, Array]:
        model = self._model
        novel = ((inputs < model.inputs["low"]) | (inputs > model.inputs["high"])).any(axis=1)
        x = features(model.inputs, inputs)
        hidden = forward(model.layers[:-1], x)
        results = forward(model.layers[-1:], hidden)
        if model.gate:
            leverage = np.square(forward([model.gate.whitening], hidden)).sum(axis=1)
            novel |= leverage > max(model.gate.limit, 1)
            scores = forward(model.gate.critic, hidden)[:, 0]
            scores += model.gate.gain * np.log(np.maximum(leverage, 1))
        else:
            results, scores = results[:, :-1], results[:, -1]

        values = _physical(model.outputs, results, inputs)
        finite = np.isfinite(x).all(axis=1) & np.isfinite(scores)
        for field, span in column_spans(outputs):
            field[...] = values[:, span]
            finite &= np.isfinite(field).all(axis=1)
        verdicts = np.select(
            [~np.isfinite(inputs).all(axis=1), novel, ~finite, scores < np.float32(threshold)],
            [Reason.NOT_FINITE, Reason.NOVEL, Reason.NOT_FINITE, Reason.ACCEPTED],
            Reason.UNCERTAIN,
        )
        return verdicts, scores
