"""Chooses the rows to hold out, and subsamples the rows to train on."""

from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.data.rows import Reason, Rows
from ams_train.ordering import STAMP_STEP

RARE = 0.005
_GRID_AXES = 32  # with more, even the coarsest grid has a cell for each row
_OUTLIER_DIVISOR = 10  # at most one in so many of the older rows is kept as an outlier
_MAX_HELD_OUT = 6  # times the number of rows that is wanted


def _bits(rows: Rows) -> Array:
    return np.ascontiguousarray(rows.inputs, np.float64).view(np.uint64)


def _hash_rows(columns: Array) -> Array:
    """A 64-bit hash of each row of a uint64 matrix."""
    state = np.zeros(len(columns), np.uint64)
    for column in columns.T:
        state = (state ^ column) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(32)
    return state * np.uint64(0x9E3779B97F4A7C15)


def order_keys(rows: Rows) -> Array:
    """Sort keys that order rows by call, and within a call by a hash of their inputs."""
    within = (_hash_rows(_bits(rows)) >> np.uint64(54)).astype(np.int64)
    keys: Array = rows.provenance["call"] // STAMP_STEP * STAMP_STEP + within
    return keys


def repeats(rows: Rows) -> Array:
    """Which rows have the same inputs as another."""
    _, kinds, counts = np.unique(_hash_rows(_bits(rows)), return_inverse=True, return_counts=True)
    repeated: Array = counts[kinds] > 1
    return repeated


def distinct(rows: Rows) -> Rows:
    """The rows without duplicate inputs. The first of each stays, in the original order."""
    return rows[_first_of_each(_bits(rows))]


def draw_weights(rows: Rows) -> Array:
    """Inverse-probability weights for rows that were drawn at random.

    A miss is stored whether or not it is drawn, so its own probability is not that of the draw. It
    gets the weight of the audits of its call, or else the median weight of all audits.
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
class HoldOut:
    """Rows split into a training set and a held-out set.

    `held_from` is an order key. Neither this round's model nor any of its ancestors has trained on
    a randomly drawn row whose key is that or higher.
    """

    training: Rows
    held_out: Rows  # oldest first
    held_from: int
    repeated: Array  # for each held-out row, whether its inputs stand more than once in the rows


def hold_out(
    rows: Rows, least: int, fresh: int, floor: int, random: np.random.Generator, fewest: int = 0
) -> HoldOut | None:
    """Hold out the randomly drawn rows of the latest calls. None if there are too few.

    While there is no model every row is drawn, so whole calls are held out. Later, those calls'
    other misses are trained on, since they show where the inputs are heading.

    Args:
        least: The number of rows that is wanted.
        fresh: The number of rows drawn since the last round.
        floor: The last round's `held_from`.
        fewest: If given, this many rows suffice where there are fewer than `least`.
    """
    keys = order_keys(rows)
    # Rows with inputs that are not finite always go to the physics, so they say nothing of a model.
    drawn = (rows.provenance["drawn"] == 1) & np.isfinite(rows.inputs).all(axis=1)
    repeated, usable = repeats(rows), drawn & (keys >= floor)
    # Repeated rows say nothing about new inputs, so only unique rows count towards the number,
    # unless their share is below RARE.
    if usable.any() and (novel := 1 - repeated[usable].mean()) > RARE:
        usable, fresh = usable & ~repeated, int(fresh * novel)
    eligible = np.sort(keys[usable])
    if len(eligible) < (fewest or least):
        return None
    most = _MAX_HELD_OUT * least
    start = int(eligible[-min(len(eligible), max(least, min(fresh // 3, most)))])
    # A mesh cell is similar from call to call, so split between calls if that leaves enough to
    # train on.
    call_start = max(floor, start // STAMP_STEP * STAMP_STEP)
    if 2 * np.count_nonzero(keys < call_start) >= np.count_nonzero(keys < start):
        start = call_start
    held = drawn & (keys >= start)
    strata = (
        random.permutation(np.flatnonzero(held & (repeated == kind))) for kind in (False, True)
    )
    chosen = np.concatenate([stratum[:most] for stratum in strata])
    chosen = chosen[np.argsort(keys[chosen])]
    return HoldOut(rows[~held], rows[chosen], start, repeated[chosen])


def subsample(rows: Rows, limit: int, recent: int) -> Rows:
    """At most `limit` finite rows, newest first: the `recent` newest, and a space-filling rest.

    The rest are the newest row in each cell of the finest grid that stays within the limit, and the
    outliers that may be the only evidence against a false bound or conservation law.
    """
    order = np.argsort(order_keys(rows))[::-1]
    finite = np.isfinite(rows.inputs).all(axis=1) & np.isfinite(rows.outputs).all(axis=1)
    order = order[np.asarray(finite)[order]]
    order = order[np.sort(np.unique(_hash_rows(_bits(rows))[order], return_index=True)[1])]
    if len(order) <= limit:
        return rows[order]
    older = order[recent:]
    position = _unit_cube(rows.inputs[:, :: rows.inputs.shape[1] // _GRID_AXES + 1][older])
    outliers = _outliers(rows, older, (limit - recent) // _OUTLIER_DIVISOR)
    coarse, fine, kept = 0.0, 16.0, np.empty(0, np.intp)
    for _ in range(9):
        bits = (coarse + fine) / 2
        found = _first_of_each((position * 2**bits).astype(np.uint64))
        if len(found) <= limit - recent - len(outliers):
            coarse, kept = bits, found
        else:
            fine = bits
    # In many dimensions the next finer grid has far too many cells, so fill the quota with rows
    # spaced evenly in time.
    kept = np.union1d(kept, outliers)
    rest = np.delete(np.arange(len(older)), kept)
    extra = rest[np.linspace(0, len(rest), limit - recent - len(kept), endpoint=False, dtype=int)]
    return rows[np.concatenate([order[:recent], older[np.union1d(kept, extra)]])]


def _outliers(rows: Rows, index: Array, most: int) -> Array:
    """The positions in `index` of each output's extremes and of the highest-leverage rows.

    A lone row that breaks a linear relation among the columns has the largest leverage, 1.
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
    return np.sort(np.unique(_hash_rows(cells), return_index=True)[1])


def _unit_cube(inputs: Array) -> Array:
    """Map inputs to [0, 1] by the mean of a linear and a rank scaling.

    Then neither outliers nor dense clusters take up all the grid's cells.
    """
    columns = []
    for values in inputs.T:
        marks = np.unique(np.quantile(values, np.linspace(0, 1, 17)))
        linear = (marks - marks[0]) / (marks[-1] - marks[0] or 1)
        columns.append(np.interp(values, marks, (linear + np.linspace(0, 1, len(marks))) / 2))
    return np.column_stack(columns)
