"""Fits the surrogate, with its loss measured in tolerances."""

import itertools
import logging
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.inference.reference import features
from ams.model.network import Layer, Model
from ams_train.soap import State, descend, random_layers, worst_errors
from ams_train.transforms import Transforms, choose_transforms, sensitivity

log = logging.getLogger("ams.train")

_DEPTH = 3
_WIDTHS = (32, 48, 64, 96, 128)
_COLD_STEPS, _COLD_RATE = 1500, 0.015
_WARM_STEPS, _WARM_RATE = 3000, 0.002
_MAX_WORK = 5 * 64**2  # effort times width squared: a slow round leaves the model out of date
_POOR = 0.05  # of the rows, beyond half the tolerance: then the network underfits
_GROWTH_GAIN = 0.3  # the share of the misses that the next width takes away
_MULTIPLICATION_SECONDS = 3e-11  # in the kernel, with its addition
_CURVE_POINTS = 40
_FOCUS = 3  # a batch takes this many times their share from the rows that matter most


@dataclass(frozen=True)
class Fit:
    transforms: Transforms
    layers: list[Layer]
    underfit: bool  # even after a second round, and a wider network would pay
    curve: list[tuple[int, float]]  # steps, and the median error in tolerances


@dataclass(frozen=True)
class Progress:
    """How far a fit has come. One from a parent is `warm`, and is only `refining`."""

    transforms: Transforms
    widths: list[int]
    effort: float
    warm: bool
    refining: bool
    state: State
    held_from: int = 0  # the rows that it has not trained on, as in `Split`


def fit(
    rows: Rows,
    schema: Schema,
    tolerance: Tolerance,
    parent: Model | None,
    effort: float,
    random: np.random.Generator,
    resumed: Progress | None = None,
    keep: Callable[[Progress], None] | None = None,
    seconds_per_row: float = 0.0,
) -> Fit:
    """Train on finite rows, newest first.

    Go on from `resumed`, which `keep` was shown in a fit that was killed, or else from `parent`,
    if the transforms still suit the rows.
    """
    if resumed and not resumed.transforms.suit(rows):
        resumed = None
    widths = resumed.widths if resumed else _widths(schema, _next_width(schema, parent, len(rows)))
    layers = random_layers(widths, random)
    if resumed:
        transforms, effort, warm = resumed.transforms, resumed.effort, resumed.warm
        log.info("resuming a fit from step %d of its checkpoint", resumed.state.step)
    elif parent and (transforms := Transforms(parent.inputs, parent.outputs)).suit(rows):
        warm = True
        layers = [_embed(old, new) for old, new in zip(parent.layers, layers, strict=True)]
    else:
        transforms, warm = choose_transforms(rows, schema, tolerance), False

    weights = sensitivity(transforms.outputs, rows.outputs, tolerance)
    table = np.column_stack(
        [
            features(transforms.inputs, rows.inputs),
            transforms.targets(rows),
            np.minimum(weights, 1e7),
        ]
    ).astype(np.float32)
    table = table[np.isfinite(table).all(axis=1)]
    effort = min(effort, max(1, _MAX_WORK / widths[1] ** 2))
    errors: list[tuple[int, float]] = []

    def run(start: list[Layer], *, refining: bool) -> list[Layer]:
        before = errors[-1][0] + 1 if errors else 0

        def show(state: State) -> None:
            errors.append((before + state.step, state.error))
            if keep:
                keep(Progress(transforms, widths, effort, warm, refining, state))

        steps, rate = (_WARM_STEPS, _WARM_RATE) if refining else (_COLD_STEPS, _COLD_RATE)
        state = resumed.state if resumed and resumed.refining == refining else None
        steps = round(steps * effort)
        ordered, focus = _focused(table, start if refining else None)
        return descend(start, ordered, steps, rate, random, focus=focus, resumed=state, keep=show)

    past_cold = warm or bool(resumed and resumed.refining)
    if not past_cold:
        layers = run(layers, refining=False)
    if past_cold or _poor_share(layers, table) > _POOR:
        layers = run(layers, refining=True)
    poor = _poor_share(layers, table) if warm else 0.0
    underfit = poor > _POOR and growth_pays(widths, poor, seconds_per_row)
    curve = errors[:: -(len(errors) // _CURVE_POINTS + 1)][::-1]
    return Fit(transforms, layers, underfit, [x for x in curve if math.isfinite(x[1])])


def widest_next(schema: Schema, parent: Model | None) -> list[int]:
    """The widths of the largest network that the round after `parent` may train."""
    return _widths(schema, _next_width(schema, parent, sys.maxsize))


def _widths(schema: Schema, width: int) -> list[int]:
    return [schema.n_inputs, *[width] * _DEPTH, schema.n_outputs]


def growth_pays(widths: list[int], miss_share: float, seconds_per_row: float) -> bool:
    """Whether the physics that a wider network would save is worth more than its own time."""
    wider = [widths[0], *[_wider(widths[1])] * _DEPTH, widths[-1]]
    more = _multiplications(wider) - _multiplications(widths)
    saved = _GROWTH_GAIN * miss_share * seconds_per_row
    return not seconds_per_row or saved > more * _MULTIPLICATION_SECONDS


def _multiplications(widths: list[int]) -> int:
    return sum(a * b for a, b in itertools.pairwise(widths)) + widths[1] ** 2  # with the guard


def _wider(width: int) -> int:
    return next((larger for larger in _WIDTHS if larger > width), width)


def _poor_share(layers: list[Layer], table: Array) -> float:
    return float(np.mean(worst_errors(layers, table[:: len(table) // 4000 + 1]) > 0.5))


def _focused(table: Array, layers: list[Layer] | None) -> tuple[Array, tuple[int, float]]:
    """Put first the newest tenth of the rows, and the twentieth that `layers` fit worst.

    Those only if the rest fit: while the network underfits everywhere, favouring some rows harms.
    """
    chosen = np.arange(len(table)) <= len(table) // 10
    if layers:
        errors = worst_errors(layers, table)
        if np.mean(errors > 0.5) < 2 * _POOR:
            chosen |= errors > np.quantile(errors, 0.95)
    count = int(chosen.sum())
    return table[np.argsort(~chosen, kind="stable")], (count, min(0.5, _FOCUS * count / len(table)))


def _next_width(schema: Schema, parent: Model | None, rows: int) -> int:
    """Start small; grow when more steps have not made the network fit, and the rows allow."""
    if parent is None:
        columns = max(schema.n_inputs, schema.n_outputs // 2)
        return _WIDTHS[int(np.searchsorted([2, 4, 24], columns))]
    width = parent.layers[0].bias.size
    wider = _wider(width)
    return wider if parent.card["underfit"] and 2 * rows * schema.n_outputs > wider**2 else width


def _embed(old: Layer, new: Layer) -> Layer:
    """`old` in a layer that may be wider. Its units ignore the new ones, so the function stays."""
    weight, bias = new.weight.copy(), new.bias.copy()
    n_out, n_in = old.weight.shape
    weight[:n_out] = 0
    weight[:n_out, :n_in], bias[:n_out] = old.weight, old.bias
    return Layer(weight, bias, new.activation)
