"""The bound for a run, on many simulated runs."""

import numpy as np
import pytest

from ams.core.binding import MIN_RATE
from ams.uq.confidence import violations_at_most
from core_parts import STEADY_RATE, Part, lib, penalties


@pytest.mark.parametrize("violating", [[0, 3, 0], [40, 1, 1], [1, 1, 60], [25, 25, 25]])
def test_the_bound_holds_at_every_call_at_once(violating):
    """Violations gather where the audits are frequent, or where they are rare."""
    random, broken, runs = np.random.default_rng(0), 0, 200
    calls = np.repeat(np.column_stack([violating, [0.25, 0.03, MIN_RATE]]), 40, axis=0)
    for _ in range(runs):
        summed, total = np.zeros(5), 0
        for count, rate in calls:
            summed += penalties(random.binomial(count, rate), rate)
            total += count
            if total > violations_at_most(list(summed), rate):
                broken += 1
                break
    assert broken <= 0.05 * runs


def test_the_bound_is_near_the_truth_once_there_are_many_audits():
    assert 20_000 < violations_at_most(penalties(100, STEADY_RATE), STEADY_RATE) < 30_000
    assert violations_at_most([], STEADY_RATE) < 1100 and violations_at_most([], 0.25) < 70


def test_an_alarm_says_how_few_violations_would_have_raised_it():
    def needed(violations):
        return Part("cusum", 0.01, 1).update(500, violations, 1)

    fewest = needed(500)
    assert needed(fewest) == fewest < 20 and needed(fewest - 1) == lib.NO_ALARM
