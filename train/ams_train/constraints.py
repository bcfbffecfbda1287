"""Discovers the sign bounds and the linear conservation laws that all training rows obey."""

import numpy as np
import scipy.linalg

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.constraints import constrain
from ams.model.network import MAX_LAWS, Constraints, Transform

# Solvers leave values just below zero. This much, in tolerances, still counts as never negative.
_UNDERSHOOT = 1e-3
# Thresholds on singular values, relative to a column's size. Those of laws are below _NEARLY_EXACT,
# and the next larger one is _GAP times as large. Smooth, low-dimensional data show no such gap;
# then all below _EXACT count as laws. A stiff integrator keeps methane's elements to about 1e-7. A
# false law only sends new states to the physics until the next round.
_EXACT, _NEARLY_EXACT, _GAP = 3e-7, 1e-4, 30
# How far off, relative to a value, the physics' arithmetic may be, in each precision.
_NOISE = {"float32": 4e-6, "float64": 1e-9}
# In tolerances: how far enforcing one law may move any row, and how far enforcing all of them may
# move the mean row.
_BROKEN, _MEAN_MOVE = 0.02, 1e-3
_RIDGE = 1e-5  # in tolerances; smaller changes hardly affect a law's coefficients
_DISTINCT = 1e-2  # the least sine of the angle between an outputs-only law and the others
_SAMPLE_VALUES = 1 << 15
_LEAST_ROWS_PER_COLUMN = 3
_CHUNK_VALUES = 1 << 20
_TERMS_SHOWN, _SHOWN = 12, 1e-4  # how many terms the card names, and from what size


def find_constraints(
    rows: Rows, schema: Schema, tolerance: Tolerance, columns: Array, feedback: Array
) -> Constraints | None:
    """The bounds and laws of finite rows, if any. `columns` are the output transforms."""
    bounds = _bounds(rows.outputs, tolerance, columns)
    candidates = _laws(rows, schema, tolerance, columns, feedback)
    if (feedback >= 0).any():  # normalising physics makes a sum 1, whatever the inputs' sum
        of_outputs = _laws(rows, schema, tolerance, columns, np.full_like(feedback, -1))
        candidates = np.vstack([candidates, of_outputs])
    laws = _compatible(candidates, rows, schema, tolerance)
    return Constraints(bounds, laws) if len(laws) or np.isfinite(bounds).any() else None


def _bounds(outputs: Array, tolerance: Tolerance, columns: Array) -> Array:
    """A bound of zero for each output that approaches zero from one side.

    An output with a log transform needs none, since it cannot change sign.
    """
    lowest, highest = outputs.min(axis=0), outputs.max(axis=0)
    atol = np.array(tolerance.atol)
    near = (
        np.minimum(abs(lowest), abs(highest)) <= 0.5 * np.maximum(abs(lowest), abs(highest)) + atol
    )
    wanted = near & (columns["transform"] != Transform.LOG) & (columns["is_integer"] == 0)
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
    """The linear laws, as the null space of `_changes`, in the form of `Constraints.laws`."""
    n_in, n_out = schema.n_inputs, schema.n_outputs
    # The network cannot change a column that it predicts as a constant, so that needs no law.
    free = np.flatnonzero(np.append((columns["scale"] > 0) & (columns["is_integer"] == 0), True))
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
    sizes = np.abs(rows.outputs).mean(axis=0)
    noise = sizes * [_NOISE.get(dtype, 0) for dtype in dtypes]
    # A floor on each scale keeps the rounding noise of a large, nearly constant output from hiding
    # a law.
    floors = 100 * np.append(noise, 0)[free] / _NEARLY_EXACT
    scales = np.linalg.norm(factor, axis=0) + floors + np.finfo(float).tiny
    if not np.isfinite(scales).all():
        return np.empty((0, n_out + n_in + 1))

    allowed = np.append(tolerance.allowed(sizes), 0)[free]
    found = _null_space(factor / scales, _RIDGE * allowed / scales)
    of_changes = np.zeros((len(found), n_out + 1))
    of_changes[:, free] = found / scales
    for chunk in chunks:
        of_changes = _without_broken(of_changes, chunk, tolerance, feedback)
    of_changes = of_changes[of_changes[:, :-1].any(axis=1)]
    of_changes /= np.abs(of_changes[:, :-1]).max(axis=1, keepdims=True)

    laws, fed = np.zeros((len(of_changes), n_out + n_in + 1)), np.flatnonzero(feedback >= 0)
    laws[:, :n_out], laws[:, -1] = of_changes[:, :-1], of_changes[:, -1]
    laws[:, n_out + feedback[fed]] = -of_changes[:, fed]
    return laws


def _null_space(matrix: Array, penalties: Array) -> Array:
    """A basis of the numerical null space, as rows.

    Each vector has a 1 in its own pivot column, and its other entries come from a ridge regression.
    Without the ridge `penalties`, rounding would give huge coefficients to columns that hardly
    change.
    """
    _, values, vectors = np.linalg.svd(matrix)
    values = np.maximum(values, 1e-16)
    gaps = np.flatnonzero((values[1:] < _NEARLY_EXACT) & (values[:-1] > _GAP * values[1:]))
    rank = min([*(gaps[:1] + 1), np.count_nonzero(values > _EXACT)])
    rank = max(rank, 1, len(values) - MAX_LAWS)
    if rank == len(values):
        return vectors[:0]
    order = scipy.linalg.qr(vectors[rank:], mode="r", pivoting=True)[1]
    pivots, others = map(np.sort, np.split(order, [len(values) - rank]))
    stacked = np.vstack([matrix[:, others], np.diag(penalties[others])])
    targets = np.vstack([-matrix[:, pivots], np.zeros((rank, len(pivots)))])
    norms = np.linalg.norm(stacked, axis=0) + np.finfo(float).tiny
    basis: Array = np.eye(len(values))[pivots]
    basis[:, others] = np.linalg.lstsq(stacked / norms, targets)[0].T / norms
    # Zero a constant term that is within the noise, or every call would add a little and the error
    # would accumulate.
    basis[np.abs(basis[:, -1]) < 3 * np.linalg.norm(basis @ matrix.T, axis=1), -1] = 0
    return basis


def _without_broken(laws: Array, rows: Rows, tolerance: Tolerance, feedback: Array) -> Array:
    """Restrict the laws to the subspace that every row obeys, by Gaussian elimination.

    Each step drops the law that is most broken, and subtracts it from the others.
    """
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


def _compatible(candidates: Array, rows: Rows, schema: Schema, tolerance: Tolerance) -> Array:
    """Greedily keep the candidates that are independent and hardly move the physics' rows.

    Two laws that each nearly hold may together force an output that is small beside their terms, so
    they are tested jointly.
    """
    sample = rows[:: rows.outputs.size // _SAMPLE_VALUES + 1]
    sizes, unbounded = tolerance.allowed(sample.outputs).mean(axis=0), Constraints.none(schema)
    laws = candidates[:0]
    for candidate in candidates:
        trial = np.vstack([laws, candidate])
        *known, new = trial[:, : schema.n_outputs] * sizes
        if laws[:, schema.n_outputs : -1].any() and not candidate[schema.n_outputs : -1].any():
            span = np.linalg.qr(np.transpose(known))[0]
            if np.linalg.norm(new - span @ (span.T @ new)) < _DISTINCT * np.linalg.norm(new):
                continue
        constraints = Constraints(unbounded.bounds, trial)
        moves = constrain(constraints, tolerance, sample.inputs, sample.outputs)[1]
        laws = trial if moves.mean() <= _MEAN_MOVE else laws
        if len(laws) == MAX_LAWS:
            break
    return laws


def describe_laws(constraints: Constraints, schema: Schema, feedback: Array) -> tuple[str, ...]:
    """Each law in words, for the model's card."""
    names, described = schema.output_names(), []
    for law in constraints.laws:
        columns = np.flatnonzero(np.abs(law[: len(names)]) > _SHOWN)
        changed = (feedback >= 0) & law[len(names) : -1].any()
        conserved = not law[-1] and changed[columns].all()
        terms = [
            f"{'-' if law[c] < 0 else '+'} {abs(law[c]):.5g} "
            + (f"Δ{names[c]}" if changed[c] and not conserved else names[c])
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
