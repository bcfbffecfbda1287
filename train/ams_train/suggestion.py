"""Suggests a tolerance under which more rows would be answered, and checks it on stored rows."""

import numpy as np

from ams.arrays import Array
from ams.data.rows import Reason, Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.backend import evaluate
from ams.model.network import Model, Transform
from ams_train.calibration import calibrate

_NEAR_ZERO = 0.1  # of an output's typical size
_GOOD_SHARE = 0.9  # of the rows; with fewer answered, a wider tolerance is tried
_WIDENINGS = (1, 2, 4)  # factors to try on the tolerance that covers nearly all errors
# The shares of the rows that the thresholds to try would accept.
_SHARES = (0.1, 0.3, 0.5, 0.7, 0.85, 0.93, 0.98, 1)
_MAX_COLUMNS = 8  # with more, a suggestion has one number for each field


def suggest_tolerance(
    model: Model, stated: Tolerance, rows: Rows, weights: Array, *, widen: bool
) -> list[str]:
    """One sentence that proposes a tolerance, or none if no tolerance would halve the misses.

    The proposal gives an `atol` to outputs that pass near zero. With `widen`, and if that is not
    enough, it also widens the tolerance of the outputs that the model misses. `rows` are held out.
    """
    answers, schema = evaluate(model, rows.inputs), model.schema
    scores = np.where(answers.verdicts == Reason.ACCEPTED, answers.scores, np.inf)
    usable = np.isfinite(scores) & np.isfinite(rows.outputs).all(axis=1)
    if not usable.any():
        return []
    quantiles = np.quantile(scores[usable], _SHARES).astype(np.float32)
    thresholds = np.unique(np.nextafter(quantiles, np.float32(np.inf)))

    def errors(tolerance: Tolerance) -> Array:
        return model.exact_for_classes(tolerance).judge(answers.predictions, rows.outputs)[0]

    def share(tolerance: Tolerance) -> float:
        violated = ~(errors(tolerance).max(axis=1) <= 1)
        found = calibrate(scores, violated, stated.risk, thresholds, weights=weights)
        return float(weights[scores < found.threshold].sum() / weights.sum()) if found else 0.0

    atol = _atol_near_zero(model, stated, rows.outputs, errors(stated))
    crossing = [x for x, new in zip(schema.output_names(), atol > stated.atol, strict=True) if new]
    best = floored = _rounded(schema, stated, np.array(stated.rtol), atol)
    needed = np.quantile(np.nan_to_num(errors(floored)[usable]), 1 - stated.risk / 4, axis=0)
    needed = np.where(model.outputs["is_integer"] == 0, needed.clip(max=1e12), 0)
    for factor in _WIDENINGS if widen else ():
        if share(best) < _GOOD_SHARE:
            wider = np.maximum(1, factor * needed)
            best = _rounded(schema, stated, wider * floored.rtol, wider * floored.atol)
    before, after = share(stated), share(best)
    if 1 - after > (1 - before) / 2 or best == stated:
        return []
    cause = f"{', '.join(crossing[:3])} comes near zero, where an rtol allows almost no error; "
    return [
        f"{cause if crossing else ''}try rtol={_shortest(schema, best.rtol)}, "
        f"atol={_shortest(schema, best.atol)}{' in AMSSetTolerances' * schema.compiled}: "
        "with that the last model would have answered "
        f"{after:.1%} of {len(rows):,} stored rows, in place of {before:.1%}"
    ]


def _atol_near_zero(model: Model, stated: Tolerance, outputs: Array, errors: Array) -> Array:
    """Each column's `atol`, raised where it misses the tolerance because it passes near zero."""
    atol = np.array(stated.atol)
    for column, settings in enumerate(model.outputs):
        finite = np.isfinite(outputs[:, column])
        values, violated = outputs[finite, column], errors[finite, column] > 1
        if settings["transform"] == Transform.LOG or settings["is_integer"] or not values.any():
            continue
        typical = float(np.median(np.abs(values[values != 0])))
        suggestion = stated.rtol[column] * typical
        near = np.abs(values) < _NEAR_ZERO * typical
        if atol[column] >= _NEAR_ZERO * suggestion or not near.any():
            continue
        matters = np.count_nonzero(violated & near) > stated.risk / 4 * len(values)
        crosses = values.min() < 0 < values.max()
        if matters and (crosses or violated[near].mean() > 2 * violated[~near].mean()):
            atol[column] = suggestion
    return atol


def _rounded(schema: Schema, stated: Tolerance, rtol: Array, atol: Array) -> Tolerance:
    """The new tolerance as a user would write it: changed values are rounded up to one digit."""

    def rounded(new: Array, old: tuple[float, ...]) -> tuple[float, ...]:
        changed = new > old
        unit = 10 ** np.floor(np.log10(np.where(changed, new, 1)))
        values = np.where(changed, np.ceil(new / unit) * unit, old)
        if schema.n_outputs > _MAX_COLUMNS:
            for columns in _fields(schema):
                if changed[columns].any():
                    values[columns] = values[columns].max()
        return tuple(float(f"{value:.12g}") for value in values)

    return Tolerance(rounded(rtol, stated.rtol), rounded(atol, stated.atol), stated.risk)


def _fields(schema: Schema) -> list[Array]:
    """The columns of each output field."""
    ends = np.cumsum([field.width for field in schema.outputs])
    return np.split(np.arange(schema.n_outputs), ends[:-1])


def _shortest(schema: Schema, values: tuple[float, ...]) -> str:
    """A tolerance's values as text: one number if possible, else one per field or column."""
    by_field = [{values[column] for column in columns} for columns in _fields(schema)]
    if len(set(values)) == 1:
        return f"{values[0]:.12g}"
    if all(len(each) == 1 for each in by_field):
        values = tuple(each.pop() for each in by_field)
    return f"[{', '.join(f'{value:.12g}' for value in values)}]"
