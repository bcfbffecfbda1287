"""Divides rows into those to train on and those to hold out, and thins the first."""

from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Reason, Rows
from ams_train.ordering import STAMP_STEP

RARE = 0.005
_GRID_AXES = 32  # with more, even the coarsest grid has a cell for each row
_UNUSUAL_PART = 10  # at most one in so many rows of the cover is kept for being unusual
_MAX_HELD_OUT = 6  # times the least number


def _bits(rows: Rows) -> Array:
    return np.ascontiguousarray(rows.inputs, np.float64).view(np.uint64)


def _mixed(columns: Array) -> Array:
    """A well-spread uint64 for each row of a uint64 matrix."""
    state = np.zeros(len(columns), np.uint64)
    for column in columns.T:
        state = (state ^ column) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(32)
    return state * np.uint64(0x9E3779B97F4A7C15)


def order_keys(rows: Rows) -> Array:
    """Orders rows by call, and within a call in a fixed random way."""
    within = (_mixed(_bits(rows)) >> np.uint64(54)).astype(np.int64)
    keys: Array = rows.provenance["call"] // STAMP_STEP * STAMP_STEP + within
    return keys


def repeats(rows: Rows) -> Array:
    """Which rows have the same inputs as another."""
    _, kinds, counts = np.unique(_mixed(_bits(rows)), return_inverse=True, return_counts=True)
    repeated: Array = counts[kinds] > 1
    return repeated


def distinct(rows: Rows) -> Rows:
    """The first of all rows that have the same inputs, in their order."""
    return rows[_first_of_each(_bits(rows))]


def draw_weights(rows: Rows) -> Array:
    """For rows that were drawn at random, how many of the simulation's each stands for.

    A miss is stored whether or not it is drawn, so its chance of being drawn is that of the audits
    of its call, or else of a typical audit.
    """
    provenance = rows.provenance
    weights: Array = 1 / provenance["probability"].astype(float)
    audits = provenance["reason"] == Reason.ACCEPTED
    if audits.any():
        calls, call = np.unique(provenance["call"], return_inverse=True)
        of_calls = np.full(len(calls), np.median(weights[audits]))
        of_calls[call[audits]] = weights[audits]
        missed = np.isin(provenance["reason"], (Reason.NOT_FINITE, Reason.NOVEL, Reason.UNCERTAIN))
        weights[missed] = of_calls[call[missed]]
    return weights


@dataclass(frozen=True)
class Split:
    """No model of this lineage has trained on a drawn row whose key is `held_from` or more."""

    training: Rows
    held_out: Rows  # oldest first
    held_from: int
    repeated: Array  # for each held-out row, whether its inputs stand more than once in the rows


def hold_out(
    rows: Rows, least: int, fresh: int, floor: int, random: np.random.Generator, fewest: int = 0
) -> Split | None:
    """Hold out the rows that were drawn at random in the latest calls, if there are `least`.

    While there is no model, every row is drawn, so these are whole calls. Later, the other
    misses of those calls are trained on: they are where the inputs are heading. `fresh` is the
    number of drawn rows since the last training, and `floor` that training's `held_from`.
    If `fewest` is given, so many will do where there are not `least`.
    """
    keys = order_keys(rows)
    # A rank sends such rows to the physics whatever the model, so they say nothing about it.
    drawn = (rows.provenance["drawn"] == 1) & np.isfinite(rows.inputs).all(axis=1)
    repeated, usable = repeats(rows), drawn & (keys >= floor)
    # A row that comes again and again proves nothing about new ones, so those are what counts,
    # unless the simulation has all but run out of them.
    if usable.any() and (novel := 1 - repeated[usable].mean()) > RARE:
        usable, fresh = usable & ~repeated, int(fresh * novel)
    eligible = np.sort(keys[usable])
    if len(eligible) < (fewest or least):
        return None
    most = _MAX_HELD_OUT * least
    start = int(eligible[-min(len(eligible), max(least, min(fresh // 3, most)))])
    # Cells repeat from call to call, so cut between calls where that leaves enough to train on.
    whole = max(floor, start // STAMP_STEP * STAMP_STEP)
    if 2 * np.count_nonzero(keys < whole) >= np.count_nonzero(keys < start):
        start = whole
    held = drawn & (keys >= start)
    strata = (
        random.permutation(np.flatnonzero(held & (repeated == kind))) for kind in (False, True)
    )
    chosen = np.concatenate([stratum[:most] for stratum in strata])
    chosen = chosen[np.argsort(keys[chosen])]
    return Split(rows[~held], rows[chosen], start, repeated[chosen])


def thin(rows: Rows, limit: int, recent: int) -> Rows:
    """At most `limit` finite rows, newest first: the `recent` newest, and an even cover.

    The cover is the newest row in each cell of the finest grid that stays within the limit. It
    includes the rows that alone may have shown a bound or a conservation law to be false.
    """
    order = np.argsort(order_keys(rows))[::-1]
    finite = np.isfinite(rows.inputs).all(axis=1) & np.isfinite(rows.outputs).all(axis=1)
    order = order[np.asarray(finite)[order]]
    order = order[np.sort(np.unique(_mixed(_bits(rows))[order], return_index=True)[1])]
    if len(order) <= limit:
        return rows[order]
    older = order[recent:]
    place = _unit_cube(rows.inputs[:, :: rows.inputs.shape[1] // _GRID_AXES + 1][older])
    unusual = _unusual(rows, older, (limit - recent) // _UNUSUAL_PART)
    coarse, fine, kept = 0.0, 16.0, np.empty(0, np.intp)
    for _ in range(9):
        bits = (coarse + fine) / 2
        found = _first_of_each((place * 2**bits).astype(np.uint64))
        if len(found) <= limit - recent - len(unusual):
            coarse, kept = bits, found
        else:
            fine = bits
    # In many dimensions one more cut multiplies the cells, so fill up evenly over time.
    kept = np.union1d(kept, unusual)
    rest = np.delete(np.arange(len(older)), kept)
    extra = rest[np.linspace(0, len(rest), limit - recent - len(kept), endpoint=False, dtype=int)]
    return rows[np.concatenate([order[:recent], older[np.union1d(kept, extra)]])]


def _unusual(rows: Rows, index: Array, most: int) -> Array:
    """Places in `index` of each output's extremes, and of the rows with the highest leverage.

    The one row that breaks a linear relation among the columns has a leverage of 1, the largest.
    """
    outputs = rows.outputs[index]
    extremes = np.union1d(outputs.argmin(axis=0), outputs.argmax(axis=0))[: most // 2]
    values = np.hstack([rows.inputs[index], outputs])
    del outputs
    values -= values[0].copy()
    values /= np.maximum(values.max(axis=0), -values.min(axis=0)) + np.finfo(float).tiny
    values -= values.mean(axis=0)
    variances, axes = np.linalg.eigh(np.nan_to_num(values.T @ values))
    whitening = axes / np.sqrt(np.abs(variances) + 1e-13 * variances[-1] + np.finfo(float).tiny)
    parts = np.array_split(values, values.size // (1 << 20) + 1)
    leverage = np.concatenate([np.square(part @ whitening).sum(axis=1) for part in parts])
    return np.union1d(extremes, np.argsort(-leverage)[: min(most // 2, 2 * values.shape[1])])


def _first_of_each(cells: Array) -> Array:
    return np.sort(np.unique(_mixed(cells), return_index=True)[1])


def _unit_cube(inputs: Array) -> Array:
    """Halfway between value and rank, so that neither outliers nor crowds take all the cells."""
    columns = []
    for values in inputs.T:
        marks = np.unique(np.quantile(values, np.linspace(0, 1, 17)))
        linear = (marks - marks[0]) / (marks[-1] - marks[0] or 1)
        columns.append(np.interp(values, marks, (linear + np.linspace(0, 1, len(marks))) / 2))
    return np.column_stack(columns)
