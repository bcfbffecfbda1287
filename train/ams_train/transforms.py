"""Chooses each column's transform (log, asinh, fourth root or none) and its standardisation."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Layer, Transform, plain_columns
from ams.model.reference import features, increments, inverse_transform, transform
from ams_train.classes import find_classes, integer_columns

_TRIAL_ROWS = 1500
_MAX_TRIAL_INPUTS = 64  # beyond this, trial fits cost more than they give
_SAMPLE_VALUES = 1 << 21  # enough to judge a scale by

# For a column that an output feeds. The fourth root flattens out at this share of `atol`, and the
# scale is at least so many tolerances: then an error within the tolerance is a small change of the
# network's input, and does not look like a new state.
_ROOT_FLOOR, _LEAST_SCALE = 0.1, 4
# Where values reach this many times `atol / rtol`, a fourth root compresses them too little.
_ROOT_RANGE = 1e5
# A feedback column is rescaled once its spread has grown by the first factor. Beyond the second,
# the old network is a worse start than random weights.
_GROWTH, _MAX_INPUT_GROWTH = 1.5, 10


@dataclass(frozen=True)
class Transforms:
    """The transforms of a model's columns, as arrays of `INPUT_COLUMN` and `OUTPUT_COLUMN`."""

    inputs: Array
    outputs: Array

    def targets(self, rows: Rows) -> Array:
        """The rows' outputs, transformed and standardised: what the last layer should give."""
        centred = _increments(self.outputs, rows) - self.outputs["shift"]
        targets: Array = centred / np.where(self.outputs["scale"] > 0, self.outputs["scale"], 1)
        return targets

    def are_valid_for(self, rows: Rows) -> bool:
        """Whether the rows, once transformed, are still finite and of moderate size."""
        roots = self.outputs["transform"] == Transform.ROOT
        if (rows.outputs.min(axis=0) < -self.outputs["unit"])[roots].any():
            return False
        whole = rows.outputs[:, self.outputs["is_integer"] != 0]
        if (whole != np.rint(whole)).any():
            return False
        rows = _sample(rows)
        values = np.column_stack([features(self.inputs, rows.inputs), self.targets(rows)])
        usable = np.isfinite(values).all(axis=1)
        if usable.mean() < 0.998:
            return False
        fixed = np.concatenate(
            [self.inputs["low"] == self.inputs["high"], self.outputs["scale"] == 0]
        )
        size = np.sqrt(np.square(values[usable]).mean(axis=0))
        return bool((size <= np.where(fixed, 0, 4)).all())

    def same(self, other: "Transforms") -> bool:
        return np.array_equal(self.inputs, other.inputs) and np.array_equal(
            self.outputs, other.outputs
        )

    def rescaled(self, rows: Rows, feedback: Array) -> "Transforms":
        """A copy with new scales for the feedback columns that have outgrown theirs.

        A quantity that was negligible so far may grow, which should not force training from
        scratch. An input that has grown very far keeps its scale, so that `are_valid_for` fails.
        """
        rows, inputs, outputs = _sample(rows), self.inputs.copy(), self.outputs.copy()
        fed = np.isin(np.arange(len(inputs)), feedback)
        for table, values, chosen, most in (
            (inputs, transform(inputs, rows.inputs), fed, _MAX_INPUT_GROWTH),
            (outputs, _increments(outputs, rows), feedback >= 0, np.inf),
        ):
            shift, scale = _centre(values)
            growth = np.hypot(scale, shift - table["shift"]) / table["scale"]
            grown = chosen & (growth > _GROWTH) & (growth <= most) & (scale > 0)
            table["shift"][grown] = shift[grown]
            table["scale"][grown] = np.maximum(scale, table["scale"])[grown]
        return Transforms(inputs, outputs)

    def carry_over(self, layers: Sequence[Layer], old: "Transforms") -> list[Layer]:
        """Layers that give, under these transforms, what `layers` give under `old`."""
        first, *hidden, last = layers
        weight = first.weight / old.inputs["scale"]
        bias = first.bias + weight @ (self.inputs["shift"] - old.inputs["shift"])
        first = _in_float32(first, weight * self.inputs["scale"], bias)
        scale = np.where(self.outputs["scale"] > 0, self.outputs["scale"], 1)
        gain = old.outputs["scale"] / scale
        bias = last.bias * gain + (old.outputs["shift"] - self.outputs["shift"]) / scale
        return [first, *hidden, _in_float32(last, last.weight * gain[:, None], bias)]

    def bounded(self, inputs: Array, box_margin: float, slack: Array) -> "Transforms":
        """A copy whose guard box extends `box_margin` scales beyond the range of `inputs`.

        The box extends by at least `slack`, which is in each input's own unit.
        """
        table = self.inputs.copy()
        usable = np.isfinite(inputs) & (
            (table["transform"] != Transform.LOG) | (inputs * table["unit"] > 0)
        )
        usable = usable.all(axis=1, keepdims=True)
        lowest = inputs.min(axis=0, where=usable, initial=np.inf)
        highest = inputs.max(axis=0, where=usable, initial=-np.inf)
        low, high = np.sort(transform(table, np.stack([lowest, highest])), axis=0)
        margin = np.where((high > low) | (slack > 0), box_margin * table["scale"], 0)
        corners = np.sort(inverse_transform(table, np.stack([low - margin, high + margin])), axis=0)
        # The root reads every negative input as zero, so it must not see those beyond the slack.
        corners[0] = np.where(table["transform"] == Transform.ROOT, corners[0].clip(0), corners[0])
        table["low"] = np.where(slack > 0, np.minimum(corners[0], lowest - slack), corners[0])
        table["high"] = np.where(slack > 0, np.maximum(corners[1], highest + slack), corners[1])
        return Transforms(table, self.outputs)


def input_errors(inputs: Array, tolerance: Tolerance, feedback: Array) -> Array:
    """For each value of `[rows, inputs]`, the error that the output which feeds it may have."""
    rtol, atol = np.zeros((2, inputs.shape[1]))
    fed = feedback >= 0
    rtol[feedback[fed]] = np.array(tolerance.rtol)[fed]
    atol[feedback[fed]] = np.array(tolerance.atol)[fed]
    errors: Array = atol + rtol * np.abs(inputs)
    return errors


def sensitivity(columns: Array, outputs: Array, tolerance: Tolerance) -> Array:
    """The error, in tolerances, that an error of 1 in each standardised output causes."""
    result = np.empty(outputs.shape, np.float32)
    for index, column in enumerate(columns):
        values, unit = np.array(outputs[:, index]), column["unit"]
        allowed = tolerance.atol[index] + tolerance.rtol[index] * np.abs(values)
        allowed = np.maximum(allowed, 0.4 * column["is_integer"])
        if column["transform"] == Transform.ROOT:  # too curved within one tolerance to linearise
            values = values.clip(0) + unit
            result[:, index] = column["scale"] / ((values + allowed) ** 0.25 - values**0.25)
            continue
        if column["transform"] != Transform.NONE:
            allowed /= np.hypot(values, unit if column["transform"] == Transform.ASINH else 0)
        # Near a zero that only rtol covers, a few rows would take all the weight.
        floor = 0.05 * (np.quantile(allowed, 0.75) or allowed.max())
        result[:, index] = column["scale"] / np.maximum(allowed, floor or 1)
    return result


def choose_transforms(
    rows: Rows, schema: Schema, tolerance: Tolerance, feedback: Array
) -> Transforms:
    """Give a column a transform if that improves a cubic fit, and then standardise it.

    For an output and the input that it feeds, the tolerance decides instead where it can.
    """
    inputs = plain_columns(INPUT_COLUMN, schema.n_inputs)
    outputs = plain_columns(OUTPUT_COLUMN, schema.n_outputs)
    outputs["is_integer"] = integer_columns(schema) & (rows.outputs == np.rint(rows.outputs)).all(
        axis=0
    )
    outputs["is_integer"][find_classes(rows.outputs, schema)] = 1
    for index, values in enumerate(rows.outputs.T):
        if not outputs["is_integer"][index]:
            rtol, atol = tolerance.rtol[index], tolerance.atol[index]
            outputs[["transform", "unit"]][index] = _output_transform(values, rtol, atol)

    proposed = [_transform_for_range(values) for values in rows.inputs.T]
    for index in np.flatnonzero((feedback >= 0) & (outputs["is_integer"] == 0)).tolist():
        source, rtol, atol = feedback[index], tolerance.rtol[index], tolerance.atol[index]
        x, y, root = (
            rows.inputs[:, source],
            rows.outputs[:, index],
            (Transform.ROOT, _ROOT_FLOOR * atol),
        )
        if (
            atol
            and x.min() >= -atol
            and y.min() >= -root[1]
            and rtol * y.max() < _ROOT_RANGE * atol
        ):
            inputs[["transform", "unit"]][source] = root
            if rtol:
                outputs[["transform", "unit"]][index] = root
        elif atol and proposed[source][0] is not Transform.NONE and np.abs(x).min() < 10 * atol:
            proposed[source] = Transform.ASINH, max(10 * atol, proposed[source][1] * (x.min() <= 0))

    trial = rows[:: max(1, len(rows) // _TRIAL_ROWS)]
    _choose_input_transforms(inputs, outputs, proposed, trial, tolerance)
    _drop_needless_transforms(inputs, outputs, trial, tolerance)
    _choose_bases(outputs, rows, trial, tolerance, feedback)

    rows = _sample(rows)
    transformed = transform(inputs, rows.inputs)
    inputs["shift"], spread = _centre(transformed)
    moved = transform(inputs, trial.inputs + input_errors(trial.inputs, tolerance, feedback))
    step = np.nan_to_num(np.median(np.abs(moved - transform(inputs, trial.inputs)), axis=0))
    spread = np.maximum(spread, _LEAST_SCALE * step)
    inputs["scale"] = np.where(spread > 0, spread, 1)
    outputs["shift"], outputs["scale"] = _centre(_increments(outputs, rows))
    # A rare class has a tiny spread, and would outgrow it as soon as more of its rows are stored.
    varying = (outputs["is_integer"] != 0) & (np.ptp(rows.outputs, axis=0) > 0)
    outputs["scale"][varying] = np.maximum(outputs["scale"][varying], 0.5)
    return Transforms(inputs, outputs)


def _in_float32(layer: Layer, weight: Array, bias: Array) -> Layer:
    return replace(layer, weight=weight.astype(np.float32), bias=bias.astype(np.float32))


def _sample(rows: Rows) -> Rows:
    return rows[:: (rows.inputs.size + rows.outputs.size) // _SAMPLE_VALUES + 1]


def _increments(columns: Array, rows: Rows) -> Array:
    return increments(columns, rows.inputs, rows.outputs)


def _centre(values: Array) -> tuple[Array, Array]:
    """Mean and spread, exact for a constant column and safe from overflow."""
    offsets = values - values[0]
    size = np.abs(offsets).max(axis=0)
    scaled = offsets / np.where(size > 0, size, 1)
    return values[0] + size * scaled.mean(axis=0), size * scaled.std(axis=0)


def _transform_for_range(values: Array) -> tuple[Transform, float]:
    """The transform that a column's range suggests, with its unit."""
    sizes = np.abs(values)
    if (values > 0).all() or (values < 0).all():
        return (
            (Transform.LOG, np.sign(values[0]))
            if sizes.max() > 2 * sizes.min()
            else (Transform.NONE, 1)
        )
    if sizes.any():
        small, large = np.quantile(sizes[sizes > 0], [0.2, 0.98])
        if large > 50 * small:
            return Transform.ASINH, small
    return Transform.NONE, 1


def _output_transform(values: Array, rtol: float, atol: float) -> tuple[Transform, float]:
    """A transform under which the tolerance is about the same for every value."""
    knee = atol / rtol if rtol else np.inf
    sizes = np.abs(values)
    if sizes.max() < 3 * knee or values.min() == values.max():
        return Transform.NONE, 1
    kind, unit = _transform_for_range(values)
    if kind is Transform.LOG and sizes.min() < knee:
        return Transform.ASINH, knee
    return kind, max(unit, knee) if kind is Transform.ASINH else unit


def _misfit(inputs: Array, outputs: Array, rows: Rows, tolerance: Tolerance) -> Array:
    """For each output, the mean log error of a cubic fit, in tolerances."""
    x = transform(inputs, rows.inputs)
    centre, spread = _centre(x)
    x = (x - centre) / np.where(spread > 0, spread, 1)
    pairs = itertools.combinations(x.T, 2) if x.shape[1] <= 12 else []
    basis = np.column_stack([np.ones(len(x)), x, x**2, x**3, *(a * b for a, b in pairs)])
    y = transform(outputs, rows.outputs)
    y -= y[0]
    gram = basis.T @ basis + 1e-8 * len(x) * np.eye(basis.shape[1])
    errors = np.abs(basis @ np.linalg.solve(gram, basis.T @ y) - y)
    misfit: Array = np.log(errors * sensitivity(outputs, rows.outputs, tolerance) + 0.1).mean(
        axis=0
    )
    return misfit


def _choose_input_transforms(
    inputs: Array,
    outputs: Array,
    proposed: list[tuple[Transform, float]],
    trial: Rows,
    tolerance: Tolerance,
) -> None:
    """For each input without a transform, decide by trial fits whether it gets the proposed one."""
    open_ = inputs["transform"] == Transform.NONE
    # Start with the transforms of all skewed columns, since a fit cannot judge one column's
    # transform while another column is still skewed.
    for index, values in enumerate(np.abs(trial.inputs.T)):
        if open_[index] and np.median(values) < 0.15 * values.max():
            inputs[["transform", "unit"]][index] = proposed[index]
    if len(inputs) > _MAX_TRIAL_INPUTS:
        return
    best = _misfit(inputs, outputs, trial, tolerance).mean()
    for index, transformed in enumerate(proposed):
        if open_[index] and transformed[0] is not Transform.NONE:
            other = inputs.copy()
            other[["transform", "unit"]][index] = (
                (Transform.NONE, 1) if inputs["transform"][index] else transformed
            )
            misfit = _misfit(other, outputs, trial, tolerance).mean()
            if misfit < best - 0.05:
                best, inputs[:] = misfit, other


def _drop_needless_transforms(
    inputs: Array, outputs: Array, trial: Rows, tolerance: Tolerance
) -> None:
    """Remove an output's transform if a cubic fit is clearly better without it."""
    if len(inputs) <= _MAX_TRIAL_INPUTS:
        plain = outputs.copy()
        plain[["transform", "unit"]] = (Transform.NONE, 1)
        with_transform, without = (
            _misfit(inputs, table, trial, tolerance) for table in (outputs, plain)
        )
        needless = (without < with_transform - 0.3) & (outputs["transform"] != Transform.ROOT)
        outputs[needless] = plain[needless]


def _choose_bases(
    outputs: Array, rows: Rows, trial: Rows, tolerance: Tolerance, feedback: Array
) -> None:
    """Choose the outputs that are predicted as a change from an input, their `base`.

    Those are the outputs that stay close to an input, and any that feeds an input, unless it has
    varied enough to show that this harms the fit.
    """
    varied = np.ptp(trial.outputs, axis=0) > tolerance.allowed(trial.outputs).max(axis=0)
    for index in np.flatnonzero(outputs["is_integer"] == 0):
        column, fed = outputs[index : index + 1], feedback[index] >= 0
        if not fed and trial.inputs.shape[1] > _MAX_TRIAL_INPUTS:
            continue  # trying every pair would take too long, and `find_feedback` has found none
        sources = feedback[[index]] if fed else np.arange(trial.inputs.shape[1])
        target = transform(column, trial.outputs[:, [index]])
        changes = target - transform(np.repeat(column, len(sources)), trial.inputs[:, sources])
        spreads = np.nan_to_num(changes.std(axis=0), nan=np.inf)
        if spreads.min() < (1.5 if fed else 0.3) * target.std() or (fed and not varied[index]):
            base = sources[spreads.argmin()]
            column["base"] = (
                base if np.isfinite(transform(column, rows.inputs[:, [base]])).all() else -1
            )
