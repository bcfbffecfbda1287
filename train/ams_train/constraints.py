"""Finds the bounds and the conservation laws that all rows keep."""

import numpy as np
import scipy.linalg

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.model.network import MAX_LAWS, Constraints, Warp

# Solvers leave values just below zero. This much, in tolerances, still counts as never negative.
_UNDERSHOOT = 1e-3
# A law's singular value is below this share of a column's size, and the next one is _GAP times
# larger. Without such a gap, the small ones come from smooth data that fill few dimensions.
_EXACT, _GAP = 1e-6, 30
_ROUNDING = 30  # the units in the last place that the physics' arithmetic may be off by
_BROKEN = 0.02  # a row breaks a law if it would take this many tolerances to keep it
_LEAST_ROWS_PER_COLUMN = 3
_CHUNK_VALUES = 1 << 20
_TERMS_SHOWN = 12


def find_constraints(
    rows: Rows, schema: Schema, tolerance: Tolerance, columns: Array, feedback: Array
) -> Constraints | None:
    """From finite rows. `columns` are the model's output transforms."""
    bounds = _bounds(rows.outputs, tolerance, columns)
    laws = _laws(rows, schema, tolerance, columns, feedback)
    return Constraints(bounds, laws) if len(laws) or np.isfinite(bounds).any() else None


def _bounds(outputs: Array, tolerance: Tolerance, columns: Array) -> Array:
    """Zero, for an output that comes near it from one side. A logarithm keeps the sign itself."""
    lowest, highest = outputs.min(axis=0), outputs.max(axis=0)
    atol = np.array(tolerance.atol)
    near = (
        np.minimum(abs(lowest), abs(highest)) <= 0.5 * np.maximum(abs(lowest), abs(highest)) + atol
    )
    wanted = near & (columns["warp"] != Warp.LOG) & (columns["whole"] == 0)
    positive = wanted & (lowest >= -_UNDERSHOOT * atol)
    negative = wanted & (highest <= _UNDERSHOOT * atol) & ~positive
    return np.column_stack([np.where(positive, 0, -np.inf), np.where(negative, 0, np.inf)])


def _changes(rows: Rows, feedback: Array) -> Array:
    """Each output less the input that it feeds, if there is one; and a last column of ones."""
    changes = np.ones((len(rows), len(feedback) + 1))
    changes[:, :-1] = rows.outputs - np.where(feedback >= 0, rows.inputs[:, feedback], 0)
    return changes


def _laws(
    rows: Rows, schema: Schema, tolerance: Tolerance, columns: Array, feedback: Array
) -> Array:
    """The null space of the changes, in the form of `Constraints.laws`."""
    n_in, n_out = schema.n_inputs, schema.n_outputs
    # The network cannot change a column that it predicts as a constant, so that needs no law.
    free = np.flatnonzero(np.append((columns["scale"] > 0) & (columns["whole"] == 0), True))
    if len(rows) < _LEAST_ROWS_PER_COLUMN * len(free):
        return np.empty((0, n_out + n_in + 1))
    step = max(len(free), _CHUNK_VALUES // n_out)
    chunks = [rows[start : start + step] for start in range(0, len(rows), step)]

    # R of a QR factorisation has the singular values of all rows, without their memory.
    factor = np.empty((0, len(free)))
    for chunk in chunks:
        stacked = np.vstack([factor, _changes(chunk, feedback)[:, free]])
        factor = np.asarray(np.linalg.qr(stacked, mode="r"))
    factor /= np.sqrt(len(rows))
    dtypes = [field.dtype for field in schema.outputs for _ in range(field.width)]
    eps = np.array([np.finfo(np.float32 if x == "float32" else float).eps for x in dtypes])
    rounding = np.append(_ROUNDING * eps * np.abs(rows.outputs).mean(axis=0), 0)[free]
    scales = np.linalg.norm(factor, axis=0) + rounding / _EXACT + np.finfo(float).tiny
    if not np.isfinite(scales).all():
        return np.empty((0, n_out + n_in + 1))

    found = _null_space(factor / scales)
    of_changes = np.zeros((len(found), n_out + 1))
    of_changes[:, free] = found / scales
    for chunk in chunks:
        of_changes = _without_broken(of_changes, chunk, tolerance, feedback)
    of_changes = of_changes[of_changes[:, :-1].any(axis=1)][:MAX_LAWS]
    of_changes /= np.abs(of_changes[:, :-1]).max(axis=1, keepdims=True)

    laws, fed = np.zeros((len(of_changes), n_out + n_in + 1)), np.flatnonzero(feedback >= 0)
    laws[:, :n_out], laws[:, -1] = of_changes[:, :-1], of_changes[:, -1]
    laws[:, n_out + feedback[fed]] = -of_changes[:, fed]
    return laws


def _null_space(matrix: Array) -> Array:
    """A sparse basis, as rows: each has a column that no other has."""
    _, values, vectors = np.linalg.svd(matrix)
    values = np.maximum(values, 1e-16)
    gaps = np.flatnonzero((values[1:] < _EXACT) & (values[:-1] > _GAP * values[1:]))
    if not len(gaps):
        return vectors[:0]
    rank = gaps[0] + 1
    basis = vectors[rank:]
    pivots = scipy.linalg.qr(basis, mode="r", pivoting=True)[1][: len(basis)]
    basis = np.linalg.solve(basis[:, np.sort(pivots)], basis)
    # The rest are rounding. In a column that hardly changes they would become huge coefficients.
    noise = values[rank] / values[rank - 1] / 10
    return np.where(np.abs(basis) > max(noise, 1e-13), basis, 0)


def _without_broken(laws: Array, rows: Rows, tolerance: Tolerance, feedback: Array) -> Array:
    """Drop a law for each row that breaks one, and mix it into the others so that they hold."""
    changes, squares = _changes(rows, feedback), tolerance.allowed(rows.outputs) ** 2
    while len(laws):
        values = changes @ laws.T
        # The least move of a row that would make it keep the law, in tolerances.
        moves = np.abs(values) / np.sqrt(squares @ laws[:, :-1].T ** 2 + np.finfo(float).tiny)
        row, law = np.unravel_index(moves.argmax(), moves.shape)
        if moves[row, law] <= _BROKEN:
            break
        shares = np.where(moves[row] > _BROKEN, values[row] / values[row, law], 0)
        laws = np.delete(laws - np.outer(shares, laws[law]), law, axis=0)
    return laws


def describe_laws(constraints: Constraints, schema: Schema, feedback: Array) -> tuple[str, ...]:
    """Each law in words, for the model's card."""
    names, described = schema.output_names(), []
    for law in constraints.laws:
        columns = np.flatnonzero(np.abs(law[: len(names)]) > 1e-6)
        conserved = not law[-1] and (feedback[columns] >= 0).all()
        terms = [
            f"{'-' if law[c] < 0 else '+'} {abs(law[c]):.5g} "
            + (f"Δ{names[c]}" if feedback[c] >= 0 and not conserved else names[c])
            for c in columns[:_TERMS_SHOWN]
        ]
        text = " ".join(terms).removeprefix("+ ")
        if len(columns) > _TERMS_SHOWN:
            text += f" and {len(columns) - _TERMS_SHOWN} more terms"
        described.append(f"{text} is conserved" if conserved else f"{text} = {0 - law[-1]:.5g}")
    return tuple(described)


def describe_bounds(constraints: Constraints, schema: Schema) -> tuple[str, ...]:
    """The bounds in words, for the model's card. One line covers a field that they all share."""
    described, start = [], 0
    for field in schema.outputs:
        span, start = slice(start, start + field.width), start + field.width
        for side, sign in enumerate((">=", "<=")):
            bounded = np.isfinite(constraints.bounds[span, side])
            if bounded.all():
                described.append(f"{field.name} {sign} 0")
            elif bounded.any():
                described.append(f"{field.name}[:, {np.flatnonzero(bounded).tolist()}] {sign} 0")
    return tuple(described)
