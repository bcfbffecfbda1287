import numpy as np
import pytest

from ams.domain.stats import Stats
from ams_deploy.summary import violation_bound


def test_with_no_violation_the_bound_is_about_three_over_the_audits():
    stats = Stats(surrogate_rows=99_000, audits=1000, max_weight=100)
    assert violation_bound(stats) == pytest.approx(3 / 1000, rel=0.01)


def test_the_bound_holds_when_violations_gather_where_audits_are_rare():
    rng, covered = np.random.default_rng(0), 0
    rows, violating = np.array([20_000, 80_000]), np.array([10, 800])
    rates = np.array([0.25, 0.005])
    for _ in range(1000):
        found = rng.binomial(violating, rates)
        audits = int(rows @ rates)
        stats = Stats(surrogate_rows=100_000 - audits, audits=audits, max_weight=200)
        stats.violation_weight, stats.violation_weight_squares = (
            found @ rates**-1,
            found @ rates**-2,
        )
        covered += violation_bound(stats) >= 810 / 100_000
    assert covered >= 950
