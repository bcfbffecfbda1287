import numpy as np
import pytest

from ams.data.rows import Reason
from ams_train.calibration import THRESHOLDS, calibrate, upper_bound
from ams_train.selection import draw_weights
from support import numbered


def test_the_bound_is_clopper_pearson():
    assert upper_bound(0, 300, 0.95) == pytest.approx(1 - 0.05 ** (1 / 300))
    assert upper_bound(0, 0, 0.95) == 1


def test_too_few_rows_give_no_threshold_however_good():
    assert calibrate(np.full(500, -9.0), np.zeros(500, bool), 0.01) is None
    assert calibrate(np.full(510, -9.0), np.zeros(510, bool), 0.01).threshold == THRESHOLDS[-1]


def test_the_threshold_stops_short_of_the_violations():
    scores = np.linspace(-4, 0, 8000)
    found = calibrate(scores, scores > -1, 0.01)
    assert found.threshold == THRESHOLDS[THRESHOLDS < -1].max() and found.violations == 0


def test_a_model_just_beyond_the_risk_passes_at_most_one_time_in_twenty():
    rng = np.random.default_rng(0)

    def passes(rate):
        return calibrate(rng.uniform(-5, 0, 1000), rng.random(1000) < rate, 0.01) is not None

    assert np.mean([passes(0.0101) for _ in range(1000)]) <= 0.05
    assert np.mean([passes(0.001) for _ in range(200)]) > 0.85


def test_a_rank_that_draws_more_of_its_rows_counts_for_no_more():
    """Half of the sample is from a rank with a hundredth of the rows, or with all but that."""
    scores, violated = np.full(4000, -9.0), np.arange(4000) < 30
    few = np.where(np.arange(4000) < 2000, 1.0, 99)
    assert calibrate(scores, violated, 0.01) is None
    assert calibrate(scores, violated, 0.01, weights=few).violations == 30
    assert calibrate(scores, violated & (np.arange(4000) < 14), 0.01) is not None
    assert calibrate(scores, violated & (np.arange(4000) < 14), 0.01, weights=100 - few) is None


def test_a_drawn_miss_weighs_as_much_as_the_audits_of_its_call():
    rows = numbered(0, 6)
    rows.provenance["call"] = [1, 1, 2, 2, 3, 4]
    rows.provenance["reason"] = [Reason.ACCEPTED, Reason.NOVEL] * 2 + [
        Reason.NOVEL,
        Reason.NO_MODEL,
    ]
    rows.provenance["probability"] = [0.25, 1, 0.125, 1, 1, 0.5]
    assert draw_weights(rows).tolist() == [4, 4, 8, 8, 6, 2]
