"""A native model as plain data. docs/formats.md defines what it computes."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.errors import FormatError
from ams.model.card import Card

MAX_WIDTH = 8192
MAX_LAYERS = 64
# Shared with core/csrc/kernel/network.h.
MAX_LAWS, MAX_NEIGHBOURS, MAX_STENCIL = 32, 1 << 16, 32
MAX_NEIGHBOUR_BYTES = 1 << 28
MAX_COUNTEREXAMPLES = 64


class Activation(IntEnum):
    """A layer's activation function. core/csrc/kernel/network.h has the same numbers."""

    NONE = 0
    SILU = 1
    LEAKY_RELU = 2  # `parameter` is the slope; 0 gives a ReLU
    TANH = 3
    SIGMOID = 4
    GELU = 5
    GELU_TANH = 6
    SOFTPLUS = 7  # `parameter` is beta
    ELU = 8  # `parameter` is alpha


class Transform(IntEnum):
    """What is applied to a column before it is scaled. The kernel has the same numbers."""

    NONE = 0
    LOG = 1  # log(x / unit)
    ASINH = 2  # asinh(x / unit)
    ROOT = 3  # (max(x, 0) + unit) ** 0.25


# Rows of float64 tables, in the order of the structs in core/csrc/kernel/network.h.
_SCALING = [(name, "<f8") for name in ("transform", "unit", "shift", "scale")]
# `low` and `high` bound the raw value.
INPUT_COLUMN = np.dtype([*_SCALING, ("low", "<f8"), ("high", "<f8")])
# The network predicts the change from input column `base`, unless that is -1. `is_integer` rounds.
OUTPUT_COLUMN = np.dtype([*_SCALING, ("base", "<f8"), ("is_integer", "<f8")])


@dataclass(frozen=True)
class Layer:
    """`activation(weight @ x + bias)`, in float32."""

    weight: Array
    bias: Array
    activation: Activation = Activation.NONE
    parameter: float = 0.0


@dataclass(frozen=True)
class Gate:
    """Scores a row from the last hidden layer.

    `error_estimator` predicts the log of the error in units of the tolerance. The sum of the
    squares that `whitening` gives is the leverage: above `limit` the row is novel, and above 1 the
    score grows by `gain * log(leverage)`.
    """

    error_estimator: tuple[Layer, ...]
    whitening: Layer
    limit: float
    gain: float


@dataclass(frozen=True)
class Ensemble:
    """A second network, trained from other initial weights.

    The answer is the mean of the two members, and the score is the log of their largest
    difference in tolerances.

    A rank remembers the last `neighbours` rows that the physics computed. Each member adds its own
    residual, interpolated from a `stencil` of so many that are near the row. The correction fades
    over a distance of `radius` between the network's scaled inputs. docs/formats.md has the
    formulas.
    """

    layers: tuple[Layer, ...]
    neighbours: int = 0
    radius: float = 1.0
    stencil: int = 1


@dataclass(frozen=True)
class Constraints:
    """What every answer `y` to the inputs `x` is made to satisfy. Both tables are float64.

    `bounds` is `[outputs, 2]`: the lowest and the highest value of each output.
    `laws` is `[laws, outputs + inputs + 1]`, and `laws @ [*y, *x, 1]` is zero.
    """

    bounds: Array
    laws: Array

    @classmethod
    def none(cls, schema: Schema) -> "Constraints":
        """Constraints that every answer meets."""
        bounds = np.tile([-np.inf, np.inf], (schema.n_outputs, 1))
        return cls(bounds, np.empty((0, schema.n_outputs + schema.n_inputs + 1)))


@dataclass(frozen=True)
class Model:
    """A surrogate: its transforms, its networks, its constraints and its calibration.

    A row's score comes from the `gate` or the `ensemble`, or else is the network's last output.
    """

    schema: Schema
    inputs: Array
    outputs: Array
    layers: tuple[Layer, ...]
    gate: Gate | None = None
    threshold: float | None = None
    tolerance: Tolerance | None = None
    card: Card = field(default_factory=Card)
    ensemble: Ensemble | None = None
    constraints: Constraints | None = None
    # Stored rows that the model gets badly wrong without its score showing it: for each, the inputs
    # and then the error in tolerances. A rank refuses their neighbourhoods.
    counterexamples: Array | None = None

    @property
    def estimates_error(self) -> bool:
        """Whether a score is the log of the error to expect, in tolerances."""
        return bool(self.gate or self.ensemble)

    @property
    def members(self) -> tuple[tuple[Layer, ...], ...]:
        """The networks that predict the outputs."""
        return (self.layers, self.ensemble.layers) if self.ensemble else (self.layers,)

    def exact_for_classes(self, stated: Tolerance) -> Tolerance:
        """`stated`, but an integer output keeps the model's own tolerance if that is stricter."""
        strictest = stated.strictest(self.tolerance or stated)
        is_integer = self.outputs["is_integer"] != 0
        rtol = np.where(is_integer, strictest.rtol, stated.rtol)
        atol = np.where(is_integer, strictest.atol, stated.atol)
        return Tolerance(tuple(rtol.tolist()), tuple(atol.tolist()), stated.risk)

    def __post_init__(self) -> None:
        n_in, n_out = self.schema.n_inputs, self.schema.n_outputs
        _require(self.inputs.shape == (n_in,), "the input transforms do not fit the fields")
        _require(self.outputs.shape == (n_out,), "the output transforms do not fit the fields")
        for table in (self.inputs, self.outputs):
            _require(np.isin(table["transform"], list(Transform)).all(), "a transform is unknown")
        bases = np.isin(self.outputs["base"], np.arange(-1, n_in))
        _require(bases.all(), "an output builds on an input that does not exist")
        for layers in self.members:
            _check_chain(layers, n_in, n_out + (not self.estimates_error))
        if self.gate:
            hidden = self.layers[-1].weight.shape[1]
            _check_chain(self.gate.error_estimator, hidden, 1)
            _check_chain((self.gate.whitening,), hidden, self.gate.whitening.bias.size)
        if self.ensemble or self.constraints:
            _require(
                self.tolerance and len(self.tolerance.rtol) == len(self.tolerance.atol) == n_out,
                "an ensemble and constraints need a tolerance for each output",
            )
            _require(
                bool(self.gate) != bool(self.ensemble), "it needs either a gate or an ensemble"
            )
        if ensemble := self.ensemble:
            most = min(MAX_NEIGHBOURS, MAX_NEIGHBOUR_BYTES // (4 * (n_in + 2 * n_out)))
            _require(0 <= ensemble.neighbours <= most, f"it may have 0 to {most} neighbours")
            _require(ensemble.radius > 0, "the radius of the correction must be above 0")
            _require(1 <= ensemble.stencil <= MAX_STENCIL, f"a stencil has 1 to {MAX_STENCIL} rows")
        if self.constraints:
            bounds, laws = self.constraints.bounds, self.constraints.laws
            _require(bounds.shape == (n_out, 2), "the bounds do not fit the outputs")
            _require(laws.shape[1:] == (n_out + n_in + 1,), "the laws do not fit the fields")
            _require(len(laws) <= MAX_LAWS, f"it has more than {MAX_LAWS} laws")
            _require((bounds[:, 0] <= bounds[:, 1]).all(), "an output's bounds leave it no value")
            _require(np.isfinite(laws).all(), "a law is not finite")
        if (rows := self.counterexamples) is not None:
            fit = rows.shape[1:] == (n_in + 1,) and len(rows) <= MAX_COUNTEREXAMPLES
            _require(fit, f"it may have {MAX_COUNTEREXAMPLES} counterexamples of its inputs")
            usable = np.isfinite(rows[:, :-1]).all() and (rows[:, -1] > 1).all()
            _require(usable, "a counterexample is not finite, or does not violate")


def plain_columns(dtype: np.dtype[Any], count: int) -> Array:
    """Transforms that change nothing and bound nothing."""
    table = np.empty(count, dtype)
    table[:] = (Transform.NONE, 1, 0, 1, *((-np.inf, np.inf) if dtype == INPUT_COLUMN else (-1, 0)))
    return table


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise FormatError(problem)


def _check_chain(layers: tuple[Layer, ...], width: int, last: int) -> None:
    _require(1 <= len(layers) <= MAX_LAYERS, f"a network has 1 to {MAX_LAYERS} layers")
    for index, layer in enumerate(layers):
        size = layer.bias.size
        _require(
            layer.weight.shape == (size, width) and layer.bias.ndim == 1,
            f"layer {index} has weights of shape {layer.weight.shape}, but gets {width} values",
        )
        _require(1 <= size <= MAX_WIDTH, f"layer {index} is {size} wide; the limit is {MAX_WIDTH}")
        _require(layer.weight.dtype == layer.bias.dtype == np.float32, "weights must be float32")
        width = size
    _require(width == last, f"the network gives {width} values, but must give {last}")
