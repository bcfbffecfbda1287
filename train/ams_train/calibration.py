"""Chooses a model's threshold by Learn-then-Test (Angelopoulos et al., 2021), and measures it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from ams.arrays import Array
from ams.data.rows import Reason, Rows
from ams.data.tolerance import Tolerance
from ams.model.backend import evaluate
from ams.model.network import Model
from ams.store.training import Metrics
from ams.uq.confidence import CONFIDENCE

# A score is the log of the error to expect, in tolerances, so one grid serves every model.
THRESHOLDS = np.log([0.06, 0.12, 0.2, 0.3, 0.42, 0.56, 0.75, 1.0])


@dataclass(frozen=True)
class Calibration:
    """A threshold, with the rows that it accepted, their violations, and the rate's bound."""

    threshold: float
    accepted: int
    violations: int
    bound: float


def upper_bound(violations: float, trials: int, confidence: float) -> float:
    """The one-sided Clopper-Pearson bound on a rate: the `confidence` quantile of a beta.

    For k violations in n trials, that is the distribution Beta(k + 1, n - k).
    """
    if violations >= trials:
        return 1.0
    return float(betaincinv(violations + 1, trials - violations, confidence))


def calibrate(
    scores: Array,
    violated: Array,
    risk: float,
    thresholds: Array = THRESHOLDS,
    repeated: Array | None = None,
    weights: Array | None = None,
) -> Calibration | None:
    """The loosest threshold whose violation rate is within `risk / 2` and bounded by `risk`.

    Each threshold is tested at the level (1 - CONFIDENCE) / len(thresholds), a Bonferroni
    correction, so any that passes may be chosen. Returns None if none does.

    Args:
        scores: Each row's score; infinite if the guard refuses the row.
        violated: Whether each row's error exceeds the tolerance.
        repeated: Whether each row's inputs occur more than once. The rate must hold among those
            rows and among the others separately. The bound uses only the others, if they are
            enough.
        weights: Inverse sampling probabilities, so that ranks which draw more of their rows do not
            count for more. The bound is exact only if they are equal.
    """
    confidence = 1 - (1 - CONFIDENCE) / len(thresholds)
    repeated = np.zeros(len(scores), bool) if repeated is None else repeated
    weights = np.ones(len(scores)) if weights is None else weights

    def rate(rows: Array) -> float:
        return float(weights[rows & violated].sum() / weights[rows].sum()) if rows.any() else 0.0

    enough = upper_bound(0, int((~repeated).sum()), confidence) <= risk
    counted = ~repeated if enough else np.ones_like(repeated)
    for threshold in thresholds[::-1]:
        accepted = scores < np.float32(threshold)
        trials, violations = int(accepted[counted].sum()), int(violated[accepted & counted].sum())
        bound = upper_bound(trials * rate(accepted & counted), trials, confidence)
        if max(bound / 2, rate(accepted & repeated), rate(accepted & ~repeated)) <= risk / 2:
            return Calibration(float(threshold), trials, violations, bound)
    return None


@dataclass(frozen=True)
class ModelErrors:
    """A model's scores and errors on rows with known outputs, computed by the ranks' kernel.

    `errors` are in tolerances.
    """

    scores: Array
    errors: Array  # [rows, columns]; infinite where a value is not finite

    @classmethod
    def of(cls, model: Model, rows: Rows, tolerance: Tolerance) -> "ModelErrors":
        answers = evaluate(model, rows.inputs)
        scores = np.where(answers.verdicts == Reason.ACCEPTED, answers.scores, np.inf)
        error = np.abs(answers.predictions - rows.outputs)
        ratio = np.where(error == 0, 0, error / tolerance.allowed(rows.outputs))
        return cls(scores, np.where(np.isnan(ratio), np.inf, ratio))

    @property
    def worst(self) -> Array:
        """Each row's largest error."""
        worst: Array = self.errors.max(axis=1)
        return worst

    def metrics(self, threshold: float, weights: Array) -> Metrics:
        """The weighted metrics at a threshold. The `weights` are scaled to a mean of 1."""
        accepted, worst = self.scores < np.float32(threshold), self.worst
        weights = weights / weights.mean()
        return Metrics(
            rows=len(worst),
            answered=round(weights[accepted].sum()),
            violations=round(weights[accepted & (worst > 1)].sum()),
            error=float((weights * np.log(np.clip(worst, 1e-3, 1e3))).mean()),
        )
