"""Backtests the last model on the rows that came after it.

Calibration covers inputs like those already seen, but a model serves inputs that come later. The
only evidence on those is how its parent fared on the rows that followed its own training. That
evidence sets the guard's margins, and reveals a change of the physics.
"""

from dataclasses import dataclass, replace

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.tolerance import Tolerance
from ams.model.network import Model, Transform
from ams.model.reference import features, forward
from ams_train.calibration import ModelErrors

_BOX_MARGINS = (0.02, 0.04, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.6, 1.0, 1.5)
_LEVERAGE_LIMITS = (1.5, 2.0, 3.0, 4.5, 7.0, 12.0, 30.0)
_RISK_SHARE = 0.15  # what each of the two margins may add to the violation rate
_MIN_OUTSIDE_ROWS = 20  # rows
_MAX_STRETCH = 4.0
_MAX_ROWS, _MAX_VALUES = 20_000, 1 << 21
# An ensemble counts as confident below this score, since its own threshold may accept nothing.
_ENSEMBLE_CONFIDENT_SCORE = np.log(0.05)
_CHANGE_LOG_RATIO = 12.0  # a log likelihood ratio


@dataclass(frozen=True)
class GuardMargins:
    """How far from the training data the guard accepts a row."""

    box_margin: float = 0.1  # beyond an input's range, in its standard deviations
    limit: float = 4.5  # on the leverage


@dataclass(frozen=True)
class Backtest:
    """A model's errors on later rows, oldest first, with its guard switched off."""

    margins: GuardMargins
    calls: Array
    weights: Array  # how many of the simulation's rows each stands for
    excess: Array  # how far outside the training range, in the unit of `GuardMargins.box_margin`
    leverage: Array
    confident: Array  # the score was below the threshold
    errors: Array  # in tolerances

    @classmethod
    def of(cls, parent: Model, rows: Rows, tolerance: Tolerance) -> "Backtest":
        assert parent.card.training
        most = min(_MAX_ROWS, _MAX_VALUES // (parent.schema.n_inputs + parent.schema.n_outputs))
        rows = rows[np.argsort(rows.provenance["call"])[:: len(rows) // most + 1]]
        gate, columns = parent.gate, parent.inputs.copy()
        margins = GuardMargins(
            parent.card.training.box_margin, gate.limit if gate else GuardMargins.limit
        )
        x = features(columns, rows.inputs)
        box = features(columns, np.stack([columns["low"], columns["high"]]))
        # The root transform maps all negative values to zero, so a box that reaches zero has no
        # lower side.
        box[0, (columns["transform"] == Transform.ROOT) & (columns["low"] <= 0)] = -np.inf
        excess = np.maximum(box.min(axis=0) - x, x - box.max(axis=0))
        fixed = columns["low"] == columns["high"]
        excess = np.where(fixed, np.where(excess > 0, np.inf, -np.inf), excess + margins.box_margin)
        whitened = forward([*parent.layers[:-1], gate.whitening], x) if gate else x[:, :0]

        columns["low"], columns["high"] = -np.inf, np.inf
        unguarded = replace(parent, inputs=columns, gate=gate and replace(gate, limit=np.inf))
        measured = ModelErrors.of(unguarded, rows, tolerance)
        return cls(
            margins,
            rows.provenance["call"],
            1 / rows.provenance["probability"],
            excess.max(axis=1),
            np.square(whitened).sum(axis=1),
            measured.scores < ((parent.threshold or 0.0) if gate else _ENSEMBLE_CONFIDENT_SCORE),
            measured.worst,
        )

    def change_of_physics(self, risk: float) -> int | None:
        """The call at which the physics changed, or None.

        This is a likelihood-ratio test for a change point, on the rows inside the model's training
        data that it was confident of. It tries three alternatives for the rate of large errors:
        most rows beyond 1 tolerance, and 6 or 40 times the usual share beyond 3 tolerances, as when
        only one region has changed.
        """
        known = self.confident & (self.excess <= 0) & (self.leverage <= 1)
        aim, found = min(risk / 2, 0.01), [(_CHANGE_LOG_RATIO, 0)]
        for size, usual, changed in ((1, 0.2, 0.7), (3, aim, 6 * aim), (3, aim, 40 * aim)):
            steps = np.log([(1 - changed) / (1 - usual), changed / usual])
            log_ratio = np.cumsum(steps[(self.errors[known] > size).astype(int)][::-1])[::-1]
            if len(log_ratio):
                found.append((log_ratio.max(), int(self.calls[known][log_ratio.argmax()])))
        return max(found)[1] or None

    def next_margins(self, risk: float) -> GuardMargins:
        """The widest margins at which each would have added at most `_RISK_SHARE * risk`."""
        old, allowed = self.margins, _RISK_SHARE * risk
        passed = self.confident & (self.leverage <= old.limit)
        box_margin = self._widest(_BOX_MARGINS, old.box_margin, self.excess, passed, allowed)
        passed = self.confident & (self.excess <= box_margin)
        limit = self._widest(
            np.log(_LEVERAGE_LIMITS), np.log(old.limit), np.log(self.leverage), passed, allowed
        )
        return GuardMargins(box_margin, float(np.exp(limit)))

    def _widest(
        self,
        grid: tuple[float, ...] | Array,
        old: float,
        distance: Array,
        passed: Array,
        allowed: float,
    ) -> float:
        """The mean of `old` and the widest margin in `grid` whose violation rate is `allowed`.

        Rows with a positive `distance` lie outside the training data. With too few of them, the
        margin does not grow beyond `old`.
        """
        outside = np.sort(distance[passed & (distance > 0) & np.isfinite(distance)])
        tried = outside[-_MIN_OUTSIDE_ROWS] if len(outside) >= _MIN_OUTSIDE_ROWS else 0.0
        widest = grid[0]
        for margin in grid:
            accepted = passed & (distance <= margin)
            violation_weight = self.weights[accepted & (distance > 0) & (self.errors > 1)].sum()
            # A model serves for up to twice as long as its parent was observed. So a margin may
            # exceed the distances that were seen, but the allowed rate falls with the square of the
            # excess.
            if (
                violation_weight
                > allowed * self.weights[accepted].sum() / max(1, margin / (tried or margin)) ** 2
            ):
                break
            if margin > max(old, _MAX_STRETCH * tried):
                widest = max(widest, old)
                break
            widest = margin
        return float(widest + old) / 2  # one round's evidence is noisy
