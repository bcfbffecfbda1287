"""What the last model's errors on later rows say about the next one.

Calibration speaks for inputs like those already seen. But a model is used on inputs that come
after it, and the only evidence on those is how its parent fared on the rows that came after that.
"""

from dataclasses import dataclass, replace

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.tolerance import Tolerance
from ams.inference.reference import features, forward
from ams.model.network import Model, Warp
from ams_train.calibration import Trial

_REACHES = (0.02, 0.04, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.6, 1.0, 1.5)
_LIMITS = (1.5, 2.0, 3.0, 4.5, 7.0, 12.0, 30.0)
_RISK_SHARE = 0.15  # what each of the two margins may add to the violation rate
_MIN_EVIDENCE = 20  # rows
_MAX_STRETCH = 4.0
_MAX_ROWS, _MAX_VALUES = 20_000, 1 << 21
# An ensemble is sure of a row at this score. Its own threshold may accept nothing.
_AGREEMENT = np.log(0.05)
_CHANGE_EVIDENCE = 12.0  # a log likelihood ratio


@dataclass(frozen=True)
class Margins:
    """How far the guard lets a row stray from the data."""

    reach: float = 0.1  # beyond an input's range, in its standard deviations
    limit: float = 4.5  # on the leverage


@dataclass(frozen=True)
class Hindsight:
    """The parent, with no guard, on the rows that came after it, oldest first."""

    margins: Margins
    calls: Array
    weights: Array  # how many of the simulation's rows each stands for
    excess: Array  # comparable to `reach`
    leverage: Array
    sure: Array  # the score was below the threshold
    errors: Array  # in tolerances

    @classmethod
    def of(cls, parent: Model, rows: Rows, tolerance: Tolerance) -> "Hindsight":
        assert parent.card.training
        most = min(_MAX_ROWS, _MAX_VALUES // (parent.schema.n_inputs + parent.schema.n_outputs))
        rows = rows[np.argsort(rows.provenance["call"])[:: len(rows) // most + 1]]
        gate, columns = parent.gate, parent.inputs.copy()
        margins = Margins(parent.card.training.box_margin, gate.limit if gate else Margins.limit)
        x = features(columns, rows.inputs)
        box = features(columns, np.stack([columns["low"], columns["high"]]))
        # A root reads all below zero as zero, so a box that reaches there has no lower side.
        box[0, (columns["warp"] == Warp.ROOT) & (columns["low"] <= 0)] = -np.inf
        excess = np.maximum(box.min(axis=0) - x, x - box.max(axis=0))
        fixed = columns["low"] == columns["high"]
        excess = np.where(fixed, np.where(excess > 0, np.inf, -np.inf), excess + margins.reach)
        whitened = forward([*parent.layers[:-1], gate.whitening], x) if gate else x[:, :0]

        columns["low"], columns["high"] = -np.inf, np.inf
        unguarded = replace(parent, inputs=columns, gate=gate and replace(gate, limit=np.inf))
        trial = Trial.of(unguarded, rows, tolerance)
        return cls(
            margins,
            rows.provenance["call"],
            1 / rows.provenance["probability"],
            excess.max(axis=1),
            np.square(whitened).sum(axis=1),
            trial.scores < ((parent.threshold or 0.0) if gate else _AGREEMENT),
            trial.worst,
        )

    def change_of_physics(self, risk: float) -> int | None:
        """The call from which rows that the model knew well came out otherwise.

        That is most of them by a little, or by far more than a few, as in one region.
        """
        known = self.sure & (self.excess <= 0) & (self.leverage <= 1)
        aim, found = min(risk / 2, 0.01), [(_CHANGE_EVIDENCE, 0)]
        for size, usual, changed in ((1, 0.2, 0.7), (3, aim, 6 * aim), (3, aim, 40 * aim)):
            steps = np.log([(1 - changed) / (1 - usual), changed / usual])
            evidence = np.cumsum(steps[(self.errors[known] > size).astype(int)][::-1])[::-1]
            if len(evidence):
                found.append((evidence.max(), int(self.calls[known][evidence.argmax()])))
        return max(found)[1] or None

    def next_margins(self, risk: float) -> Margins:
        """The widest margins at which the parent would have kept its share of the risk."""
        old, allowed = self.margins, _RISK_SHARE * risk
        passed = self.sure & (self.leverage <= old.limit)
        reach = self._widest(_REACHES, old.reach, self.excess, passed, allowed)
        passed = self.sure & (self.excess <= reach)
        limit = self._widest(
            np.log(_LIMITS), np.log(old.limit), np.log(self.leverage), passed, allowed
        )
        return Margins(reach, float(np.exp(limit)))

    def _widest(
        self,
        grid: tuple[float, ...] | Array,
        old: float,
        distance: Array,
        passed: Array,
        allowed: float,
    ) -> float:
        """Rows with a positive `distance` lie outside the data. Without evidence, `old` stays."""
        outside = np.sort(distance[passed & (distance > 0) & np.isfinite(distance)])
        tried = outside[-_MIN_EVIDENCE] if len(outside) >= _MIN_EVIDENCE else 0.0
        widest = grid[0]
        for margin in grid:
            accepted = passed & (distance <= margin)
            harm = self.weights[accepted & (distance > 0) & (self.errors > 1)].sum()
            # A model serves for up to twice as long as its parent has been watched, so a margin
            # may go beyond the evidence, but only on a cleaner record.
            if (
                harm
                > allowed * self.weights[accepted].sum() / max(1, margin / (tried or margin)) ** 2
            ):
                break
            if margin > max(old, _MAX_STRETCH * tried):
                widest = max(widest, old)
                break
            widest = margin
        return float(widest + old) / 2  # one round's evidence is noisy
