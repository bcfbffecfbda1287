"""Chooses how each column is bent and scaled, from the data alone."""

import itertools
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.inference.reference import baseline, features, unwarp, warp
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Warp, plain_columns

_TRIAL_ROWS = 1500
_MAX_TRIAL_INPUTS = 64  # beyond this, trial fits cost more than they give


@dataclass(frozen=True)
class Transforms:
    """Tables of `INPUT_COLUMN` and `OUTPUT_COLUMN`."""

    inputs: Array
    outputs: Array

    def targets(self, rows: Rows) -> Array:
        """What the last layer should give."""
        centred = _increments(self.outputs, rows) - self.outputs["shift"]
        targets: Array = centred / np.where(self.outputs["scale"] > 0, self.outputs["scale"], 1)
        return targets

    def suit(self, rows: Rows) -> bool:
        """Whether rows still come out finite and of moderate size."""
        values = np.column_stack([features(self.inputs, rows.inputs), self.targets(rows)])
        usable = np.isfinite(values).all(axis=1)
        if usable.mean() < 0.998:
            return False
        fixed = np.concatenate(
            [self.inputs["low"] == self.inputs["high"], self.outputs["scale"] == 0]
        )
        size = np.sqrt(np.square(values[usable]).mean(axis=0))
        return bool((size <= np.where(fixed, 0, 4)).all())

    def bounded(self, inputs: Array, reach: float) -> "Transforms":
        """The same transforms, with a box that reaches some deviations beyond these inputs."""
        table = self.inputs.copy()
        warped = warp(table, inputs)
        usable = np.isfinite(warped).all(axis=1)
        low, high = warped[usable].min(axis=0), warped[usable].max(axis=0)
        margin = np.where(high > low, reach * table["scale"], 0)
        corners = unwarp(table, np.stack([low - margin, high + margin]))
        table["low"], table["high"] = corners.min(axis=0), corners.max(axis=0)
        return Transforms(table, self.outputs)


def sensitivity(columns: Array, outputs: Array, tolerance: Tolerance) -> Array:
    """The error in tolerances that a unit error of each scaled output makes."""
    slope = np.ones(outputs.shape)
    for kind, unit in ((Warp.LOG, 0.0), (Warp.ASINH, columns["unit"])):
        slope = np.where(columns["warp"] == kind, np.hypot(outputs, unit), slope)
    allowed = np.maximum(tolerance.allowed(outputs), 0.4 * columns["whole"]) / slope
    # Near a zero that only rtol covers, a few rows would take all the weight.
    typical = np.quantile(allowed, 0.75, axis=0)
    floor = 0.05 * np.where(typical > 0, typical, allowed.max(axis=0))
    result: Array = columns["scale"] / np.maximum(allowed, np.where(floor > 0, floor, 1))
    return result


def choose_transforms(rows: Rows, schema: Schema, tolerance: Tolerance) -> Transforms:
    """Take a warp where it makes a low polynomial fit better, then centre and scale."""
    inputs = plain_columns(INPUT_COLUMN, schema.n_inputs)
    outputs = plain_columns(OUTPUT_COLUMN, schema.n_outputs)
    kinds = [field.dtype for field in schema.outputs for _ in range(field.width)]
    outputs["whole"] = [kind.startswith(("int", "uint", "bool")) for kind in kinds]
    outputs["whole"] *= (rows.outputs == np.rint(rows.outputs)).all(axis=0)
    for index, values in enumerate(rows.outputs.T):
        if not outputs["whole"][index]:
            rtol, atol = tolerance.rtol[index], tolerance.atol[index]
            outputs[["warp", "unit"]][index] = _output_warp(values, rtol, atol)

    trial = rows[:: max(1, len(rows) // _TRIAL_ROWS)]
    _choose_input_warps(inputs, outputs, rows, trial, tolerance)
    _drop_needless_warps(inputs, outputs, trial, tolerance)
    _choose_bases(outputs, rows, trial)

    inputs["shift"], spread = _centre(warp(inputs, rows.inputs))
    inputs["scale"] = np.where(spread > 0, spread, 1)
    outputs["shift"], outputs["scale"] = _centre(_increments(outputs, rows))
    return Transforms(inputs, outputs)


def _increments(columns: Array, rows: Rows) -> Array:
    increments: Array = warp(columns, rows.outputs) - baseline(columns, rows.inputs)
    return increments


def _centre(values: Array) -> tuple[Array, Array]:
    """Mean and spread, exact for a constant column and safe from overflow."""
    offsets = values - values[0]
    size = np.abs(offsets).max(axis=0)
    scaled = offsets / np.where(size > 0, size, 1)
    return values[0] + size * scaled.mean(axis=0), size * scaled.std(axis=0)


def _wide_warp(values: Array) -> tuple[Warp, float]:
    """The warp that a column's range invites."""
    sizes = np.abs(values)
    if (values > 0).all() or (values < 0).all():
        return (Warp.LOG, np.sign(values[0])) if sizes.max() > 2 * sizes.min() else (Warp.NONE, 1)
    if sizes.any():
        small, large = np.quantile(sizes[sizes > 0], [0.2, 0.98])
        if large > 50 * small:
            return Warp.ASINH, small
    return Warp.NONE, 1


def _output_warp(values: Array, rtol: float, atol: float) -> tuple[Warp, float]:
    """A warp under which the tolerance is about the same for every value."""
    knee = atol / rtol if rtol else np.inf
    sizes = np.abs(values)
    if sizes.max() < 3 * knee or values.min() == values.max():
        return Warp.NONE, 1
    kind, unit = _wide_warp(values)
    if kind is Warp.LOG and sizes.min() < knee:
        return Warp.ASINH, knee
    return kind, max(unit, knee) if kind is Warp.ASINH else unit


def _misfit(inputs: Array, outputs: Array, rows: Rows, tolerance: Tolerance) -> Array:
    """For each output, the mean log error of a cubic fit, in tolerances."""
    x = warp(inputs, rows.inputs)
    centre, spread = _centre(x)
    x = (x - centre) / np.where(spread > 0, spread, 1)
    pairs = itertools.combinations(x.T, 2) if x.shape[1] <= 12 else []
    basis = np.column_stack([np.ones(len(x)), x, x**2, x**3, *(a * b for a, b in pairs)])
    y = warp(outputs, rows.outputs)
    y -= y[0]
    gram = basis.T @ basis + 1e-8 * len(x) * np.eye(basis.shape[1])
    errors = np.abs(basis @ np.linalg.solve(gram, basis.T @ y) - y)
    misfit: Array = np.log(errors * sensitivity(outputs, rows.outputs, tolerance) + 0.1).mean(
        axis=0
    )
    return misfit


def _choose_input_warps(
    inputs: Array, outputs: Array, rows: Rows, trial: Rows, tolerance: Tolerance
) -> None:
    invited = [_wide_warp(values) for values in rows.inputs.T]
    # Start from the warps that even out skewed columns, since a fit cannot judge one warp
    # while another column is still bunched up.
    for index, values in enumerate(np.abs(rows.inputs.T)):
        if np.median(values) < 0.15 * values.max():
            inputs[["warp", "unit"]][index] = invited[index]
    if len(inputs) > _MAX_TRIAL_INPUTS:
        return
    best = _misfit(inputs, outputs, trial, tolerance).mean()
    for index, warped in enumerate(invited):
        if warped[0] is not Warp.NONE:
            other = inputs.copy()
            other[["warp", "unit"]][index] = (Warp.NONE, 1) if inputs["warp"][index] else warped
            misfit = _misfit(other, outputs, trial, tolerance).mean()
            if misfit < best - 0.05:
                best, inputs[:] = misfit, other


def _drop_needless_warps(inputs: Array, outputs: Array, trial: Rows, tolerance: Tolerance) -> None:
    if len(inputs) <= _MAX_TRIAL_INPUTS:
        plain = outputs.copy()
        plain[["warp", "unit"]] = (Warp.NONE, 1)
        with_warp, without = (
            _misfit(inputs, table, trial, tolerance) for table in (outputs, plain)
        )
        outputs[without < with_warp - 0.3] = plain[without < with_warp - 0.3]


def _choose_bases(outputs: Array, rows: Rows, trial: Rows) -> None:
    """Predict the change of an output that stays close to an input, as an inout does."""
    for index in range(len(outputs)):
        column = outputs[index : index + 1]
        target = warp(column, trial.outputs[:, [index]])
        changes = target - warp(np.repeat(column, rows.inputs.shape[1]), trial.inputs)
        spreads = np.nan_to_num(changes.std(axis=0), nan=np.inf)
        base = int(spreads.argmin())
        if spreads[base] < 0.3 * target.std() and not column["whole"][0]:
            usable = np.isfinite(warp(column, rows.inputs[:, [base]])).all()
            column["base"] = base if usable else -1
