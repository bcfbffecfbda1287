"""Chooses how far an ensemble's correction from the nearest exact row reaches.

A poor network errs alike over wide regions, so even a distant row's residual helps. A good one's
errors are local, and most of a rank's neighbours are misses, whose residuals would spoil the
answers around them. A replay of the parent's later calls shows which holds.
"""

from dataclasses import replace

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.tolerance import Tolerance
from ams.model.backend import open_backend
from ams.model.network import Model

# In scales of the inputs. A first model gets the largest.
_SMALLEST, _LARGEST = 0.125, 1.0
_STEP = 2.0  # the factor by which a round may change the radius
_FEWEST_ROWS, _MOST_ROWS = 200, 4000  # to replay
_LARGEST_ERROR = 3.0  # in tolerances; no radius mends a row beyond it, so it counts as no worse


def choose_radius(parent: Model | None, rows: Rows, tolerance: Tolerance) -> float:
    """The parent's radius, or the next one up or down if that does better on the rows after it."""
    if not (parent and parent.ensemble and parent.card.training):
        return _LARGEST
    current, calls = parent.ensemble.radius, rows.provenance["call"]
    order = np.argsort(calls, kind="stable")
    later = order[calls[order] > parent.card.training.last_call][-_MOST_ROWS:]
    if len(later) < _FEWEST_ROWS:
        return current
    earlier = order[calls[order] < calls[later[0]]][-parent.ensemble.neighbours :]
    replayed = rows[later]

    def loss(radius: float) -> float:
        assert parent.ensemble
        model = replace(parent, ensemble=replace(parent.ensemble, radius=radius))
        wrong = np.abs(_replay(model, rows[earlier], replayed) - replayed.outputs)
        errors = np.where(wrong == 0, 0, wrong / tolerance.allowed(replayed.outputs)).max(axis=1)
        losses = np.log1p(np.square(np.fmin(errors, _LARGEST_ERROR)))
        return float(np.average(losses, weights=1 / replayed.provenance["probability"]))

    steps = (current, current / _STEP, current * _STEP)  # the first wins a tie
    return min((r for r in steps if r == current or _SMALLEST <= r <= _LARGEST), key=loss)


def _replay(model: Model, earlier: Rows, rows: Rows) -> Array:
    """The answers to rows in the order of their calls, each corrected by the calls before it."""
    backend = open_backend(model)
    backend.remember(earlier.inputs, earlier.outputs)
    answers = np.empty(rows.outputs.shape)
    verdicts, scores = np.empty(len(rows), np.uint8), np.empty(len(rows), np.float32)
    starts = np.unique(rows.provenance["call"], return_index=True)[1]
    for call in map(slice, starts, [*starts[1:], len(rows)]):
        backend.predict([rows.inputs[call]], [answers[call]], np.inf, verdicts[call], scores[call])
        backend.remember(rows.inputs[call], rows.outputs[call])
    return answers
