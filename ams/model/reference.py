"""What a model computes, in NumPy: the oracle that the kernel is tested against."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ams.arrays import Array, as_columns, column_spans, join
from ams.data.rows import Reason
from ams.floats import quiet_floats
from ams.model.constraints import constrain, in_tolerances
from ams.model.kriging import choose_stencils, interpolate
from ams.model.network import Activation, Layer, Model, Transform

LEAST_ERROR, MOST_ERROR = 1e-4, 1e30  # that a score stands for, as in core/csrc/kernel/network.h
INHERITED, CLOSE = 0.2, 0.01  # as in core/csrc/kernel/neighbours.h
_CHUNK_ROWS = 1024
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


def transform(columns: Array, values: Array) -> Array:
    """Apply each column's transform to `[rows, columns]` values."""
    result = values.astype(np.float64)
    for kind, function in ((Transform.LOG, np.log), (Transform.ASINH, np.arcsinh)):
        chosen = columns["transform"] == kind
        result[:, chosen] = function(result[:, chosen] / columns["unit"][chosen])
    chosen = columns["transform"] == Transform.ROOT
    result[:, chosen] = np.sqrt(np.sqrt(np.maximum(result[:, chosen], 0) + columns["unit"][chosen]))
    return result


def inverse_transform(columns: Array, transformed: Array) -> Array:
    """The inverse of `transform`."""
    result = transformed.copy()
    for kind, function in ((Transform.LOG, np.exp), (Transform.ASINH, np.sinh)):
        chosen = columns["transform"] == kind
        result[:, chosen] = function(result[:, chosen]) * columns["unit"][chosen]
    chosen = columns["transform"] == Transform.ROOT
    roots = result[:, chosen]
    result[:, chosen] = roots * roots * roots * np.abs(roots) - columns["unit"][chosen]
    return result


def features(columns: Array, inputs: Array) -> Array:
    """What the first layer gets."""
    scaled: Array = (transform(columns, inputs) - columns["shift"]) / columns["scale"]
    return scaled.astype(np.float32)


def baseline(columns: Array, inputs: Array) -> Array:
    """The transformed input that each output column builds on, or zero."""
    base = columns["base"].astype(int)
    return np.where(base >= 0, transform(columns, inputs[:, base]), 0)


def increments(columns: Array, inputs: Array, outputs: Array) -> Array:
    """Transformed outputs, less the transformed inputs that they build on."""
    changes: Array = transform(columns, outputs) - baseline(columns, inputs)
    return changes


def _physical(columns: Array, results: Array, inputs: Array) -> Array:
    transformed = results * columns["scale"] + columns["shift"] + baseline(columns, inputs)
    values = inverse_transform(columns, transformed)
    return np.where(columns["is_integer"] != 0, np.rint(values), values)


class ReferenceBackend:
    """A `Backend` in NumPy."""

    def __init__(self, model: Model) -> None:
        self.model = model
        # The neighbours' features, their `RowErrors` as the kernel has them, and each member's
        # residuals at them. The latest row is the first, so that it wins a tie. The list is
        # replaced whole, so `predict` needs no lock.
        widths = [model.schema.n_inputs, 2, *[model.schema.n_outputs] * len(model.members)]
        self._neighbours = [np.empty((0, width), np.float32) for width in widths]

    def remember(self, inputs: Array, outputs: Array, /) -> None:
        model = self.model
        if not (kept := model.ensemble and model.ensemble.neighbours):
            return
        assert model.tolerance
        inputs, outputs, scale = inputs[-kept:], outputs[-kept:], model.outputs["scale"]
        with quiet_floats():
            x = features(model.inputs, inputs)
            changes = increments(model.outputs, inputs, outputs) - model.outputs["shift"]
            targets = (changes * np.where(scale != 0, 1 / scale, 0)).astype(np.float32)
            results = [forward(layers, x) for layers in model.members]
            first, second = (_physical(model.outputs, result, inputs) for result in results)
            wrong, allowed = 0.5 * first + 0.5 * second - outputs, model.tolerance.allowed(outputs)
            errors = [in_tolerances(wrong[:, c], allowed[:, c]) for c in (scale != 0, scale == 0)]
            new = [x, np.column_stack(errors).clip(max=MOST_ERROR), *(targets - r for r in results)]
        finite = np.isfinite(np.hstack([inputs, outputs, *new])).all(axis=1)
        pairs = zip(new, self._neighbours, strict=True)
        self._neighbours = [np.concatenate([part[finite][::-1], old])[:kept] for part, old in pairs]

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
        model = self.model
        novel = ((inputs < model.inputs["low"]) | (inputs > model.inputs["high"])).any(axis=1)
        x = features(model.inputs, inputs)
        if model.ensemble:
            values, errors = self._ensemble(inputs, x)
            scores = np.full(len(x), -np.inf, np.float32)
        else:
            hidden = forward(model.layers[:-1], x)
            results, errors = forward(model.layers[-1:], hidden), np.zeros(len(x))
            if model.gate:
                leverage = np.square(forward([model.gate.whitening], hidden)).sum(axis=1)
                novel |= leverage > max(model.gate.limit, 1)
                scores = forward(model.gate.error_estimator, hidden)[:, 0]
            else:
                results, scores = results[:, :-1], results[:, -1]
            values = _physical(model.outputs, results, inputs)
        finite = np.isfinite(x).all(axis=1) & np.isfinite(values).all(axis=1)
        if model.constraints:
            assert model.tolerance
            values, moved = constrain(model.constraints, model.tolerance, inputs, values)
            errors += moved
        if model.ensemble or model.constraints:
            scores = np.maximum(
                scores, np.log(errors.clip(max=MOST_ERROR) + LEAST_ERROR), dtype=np.float32
            )
        if model.gate:
            scores += model.gate.gain * np.log(np.maximum(leverage, 1))

        finite &= np.isfinite(scores)
        for field, span in column_spans(outputs):
            field[...] = values[:, span]
            finite &= np.isfinite(field).all(axis=1)
        verdicts = np.select(
            [~np.isfinite(inputs).all(axis=1), novel, ~finite, scores < np.float32(threshold)],
            [Reason.NOT_FINITE, Reason.NOVEL, Reason.NOT_FINITE, Reason.ACCEPTED],
            Reason.UNCERTAIN,
        )
        return verdicts, scores

    def _ensemble(self, inputs: Array, x: Array) -> tuple[Array, Array]:
        """The corrected members' mean, and the estimate of its error in tolerances."""
        model = self.model
        assert model.tolerance
        results = [forward(layers, x) for layers in model.members]
        inherited = self._correct(x, results)
        first, second = (_physical(model.outputs, result, inputs) for result in results)
        mean = 0.5 * first + 0.5 * second
        errors = in_tolerances(first - second, model.tolerance.allowed(mean))
        return np.where(model.outputs["is_integer"] != 0, np.rint(mean), mean), errors + inherited

    def _correct(self, x: Array, results: list[Array]) -> Array:
        """Correct the members' results by the neighbours. Returns each row's inherited error."""
        ensemble, (known, known_errors, *residuals) = self.model.ensemble, self._neighbours
        assert ensemble
        if not len(known):
            return np.zeros(len(x))
        squares = np.zeros((len(x), len(known)), np.float32)
        for ours, theirs in zip(x.T, known.T, strict=True):
            squares += np.square(ours[:, None] - theirs)
        nearest, distances = squares.argmin(axis=1), np.sqrt(squares.min(axis=1)) / ensemble.radius
        size = min(ensemble.stencil, len(known))
        kriged = (distances > 0) & np.isfinite(distances) & (size > 1)
        for result, residual in zip(results, residuals, strict=True):
            result[~kriged] += (residual[nearest] / (1 + distances[:, None] ** 2))[~kriged]

        stencils = choose_stencils(squares[kriged], size)
        steps = (known[stencils].astype(float) - x[kriged, None]) / ensemble.radius
        members = [(y[kriged], r[stencils]) for y, r in zip(results, residuals, strict=True)]
        results[0][kriged], results[1][kriged], distances[kriged] = interpolate(steps, *members)
        variable, constant = known_errors[nearest].T
        inherited: Array = INHERITED * (1 - CLOSE / (CLOSE + distances)) * variable + constant
        return inherited
