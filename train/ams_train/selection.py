"""Divides rows into those to train on and those to hold out, and thins the first."""

from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows

_KEYS_PER_CALL = 1024  # calls are at least a microsecond apart
RARE = 0.005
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
    keys: Array = rows.provenance["call"] // _KEYS_PER_CALL * _KEYS_PER_CALL + within
    return keys


def repeats(rows: Rows) -> Array:
    """Which rows have the same inputs as another."""
    _, kinds, counts = np.unique(_mixed(_bits(rows)), return_inverse=True, return_counts=True)
    repeated: Array = counts[kinds] > 1
    return repeated


@dataclass(frozen=True)
class Split:
    """No model of this lineage has trained on a drawn row whose key is `held_from` or more."""

    training: Rows
    held_out: Rows  # oldest first
    held_from: int
    repeated: Array  # for each held-out row, whether its inputs stand more than once in the rows


def hold_out(
    rows: Rows, least: int, fresh: int, floor: int, random: np.random.Generator
) -> Split | None:
    """Hold out the rows that were drawn at random in the latest calls, if there are `least`.

    While there is no model, every row is drawn, so these are whole calls. Later, the other
    misses of those calls are trained on: they are where the inputs are heading. `fresh` is the
    number of drawn rows since the last training, and `floor` that training's `held_from`.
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
    if len(eligible) < least:
        return None
    most = _MAX_HELD_OUT * least
    start = int(eligible[-min(len(eligible), max(least, min(fresh // 3, most)))])
    # Cells repeat from call to call, so cut between calls where that leaves enough to train on.
    whole = max(floor, start // _KEYS_PER_CALL * _KEYS_PER_CALL)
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

    The cover is the newest row in each cell of the finest grid that stays within the limit.
    """
    rows = rows[np.flatnonzero(np.isfinite(np.hstack([rows.inputs, rows.outputs])).all(axis=1))]
    rows = rows[np.argsort(order_keys(rows))[::-1]]
    rows = rows[_first_of_each(_bits(rows))]
    if len(rows) <= limit:
        return rows
    older = rows[recent:]
    place = _unit_cube(older.inputs)
    coarse, fine, kept = 0.0, 16.0, np.empty(0, np.intp)
    for _ in range(9):
        bits = (coarse + fine) / 2
        found = _first_of_each((place * 2**bits).astype(np.uint64))
        if len(found) <= limit - recent:
            coarse, kept = bits, found
        else:
            fine = bits
    # In many dimensions one more cut multiplies the cells, so fill up evenly over time.
    rest = np.delete(np.arange(len(older)), kept)
    extra = rest[np.linspace(0, len(rest), limit - recent - len(kept), endpoint=False, dtype=int)]
    return Rows.concatenate([rows[:recent], older[np.union1d(kept, extra)]])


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
