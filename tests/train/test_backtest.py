import numpy as np

from ams_train.backtest import Backtest, GuardMargins


def hindsight(excess, violated, error=1.5):
    ones = np.ones(len(excess))
    calls = np.arange(len(excess))
    return Backtest(GuardMargins(), calls, ones, excess, ones / 2, ones > 0, violated * error)


def test_the_reach_follows_how_far_the_parent_held():
    excess = np.linspace(-3, 0.5, 5000)
    reaches = [
        hindsight(excess, excess > held).next_margins(0.01).box_margin for held in (0, 0.3, 9)
    ]
    assert reaches[0] < GuardMargins().box_margin < reaches[1] < 0.3 < reaches[2]


def test_without_rows_outside_the_data_the_margins_stay():
    margins = hindsight(np.full(500, -1.0), np.zeros(500, bool)).next_margins(0.01)
    np.testing.assert_allclose(
        [margins.box_margin, margins.limit], [GuardMargins().box_margin, GuardMargins().limit]
    )


def test_a_change_of_physics_is_dated_and_scattered_violations_are_none():
    inside, index = np.full(500, -1.0), np.arange(500)
    assert hindsight(inside, index >= 420).change_of_physics(0.01) == 420
    assert hindsight(inside, index % 5 == 0).change_of_physics(0.01) is None
    assert hindsight(-inside, index >= 420).change_of_physics(0.01) is None


def test_gross_errors_in_a_few_known_rows_are_a_change_unless_they_are_rare():
    inside, index = np.full(5000, -1.0), np.arange(5000)
    assert hindsight(inside, (index >= 3000) & (index % 25 == 0), 9).change_of_physics(0.01) == 3000
    assert hindsight(inside, index % 200 == 0, 9).change_of_physics(0.01) is None
