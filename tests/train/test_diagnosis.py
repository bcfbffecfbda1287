import numpy as np
import pytest

from ams_train.diagnosis import noise_share


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 1])
def test_noise_is_told_from_a_smooth_error_that_it_lies_on(share):
    random = np.random.default_rng(0)
    points = random.random((1500, 3))
    smooth = np.sin(6 * points[:, 0]) * np.cos(5 * points[:, 1] + 4 * points[:, 2])
    noise = random.normal(size=len(points))
    residuals = np.sqrt(1 - share) * smooth / smooth.std() + np.sqrt(share) * noise
    assert noise_share(points, residuals) == pytest.approx(share, abs=0.08)


def test_rows_with_equal_inputs_show_their_noise():
    residuals = np.random.default_rng(0).normal(size=1000)
    points = np.repeat(np.arange(50.0), 20)[:, None]
    assert noise_share(points, residuals) > 0.7
    assert noise_share(points, np.ones(1000)) == 0
