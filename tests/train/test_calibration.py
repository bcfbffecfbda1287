import numpy as np
import pytest

from ams_train.calibration import THRESHOLDS, calibrate, upper_bound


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
