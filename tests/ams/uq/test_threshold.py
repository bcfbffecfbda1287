"""The threshold controller, on scores and violations that are drawn at random."""

import numpy as np
import pytest

from ams.core.binding import ACCEPT_NOTHING
from core_parts import LEVELS, Part, compared, doubles, lib


def update(controller, scores, violated, weights):
    controller.update(*compared(scores, 2 * violated, weights), 1)


def draw(rng, rows, optimism):
    """Scores, and whether each row violates. Errors are `optimism` times what the score says."""
    scores = rng.normal(-3, 1, rows)
    return scores, optimism * np.exp(scores + rng.normal(0, 0.5, rows)) > 1


def serve(controller, rng, optimism, calls):
    """The share of rows that are answered, and of those that violate, with 2% audits."""
    answers = wrong = 0
    for _ in range(calls):
        scores, violated = draw(rng, 500, optimism)
        accepted = scores < controller.threshold
        checked = ~accepted | (rng.random(500) < 0.02)
        answers, wrong = answers + (~checked).sum(), wrong + violated[~checked].sum()
        weights = np.where(accepted, 50, 1)
        update(controller, scores[checked], violated[checked], weights[checked])
    return answers / (500 * calls), wrong / max(1, answers)


def begun(calibrated=ACCEPT_NOTHING, ensemble=True):
    controller = Part("threshold", 0.01)
    controller.begin_model(calibrated, 0, ensemble)
    return controller


@pytest.mark.parametrize("optimism", [0.3, 3, 15])
def test_it_finds_the_threshold_from_nothing_within_a_factor_of_two(optimism):
    controller, rng = begun(), np.random.default_rng(0)
    assert controller.threshold == ACCEPT_NOTHING
    share, violations = serve(controller, rng, optimism, 300)
    scores, violated = draw(rng, 10**6, optimism)
    best = max(level for level in LEVELS if violated[scores < level].mean() <= 0.004)
    assert share > 0.95 * np.mean(scores < best - np.log(2)) and violations < 0.007


def test_it_tightens_when_errors_grow_and_loosens_when_they_shrink():
    controller, rng = begun(), np.random.default_rng(0)
    serve(controller, rng, 1, 100)
    loose = controller.threshold
    serve(controller, rng, 8, 60)
    assert controller.threshold < loose - 1 and serve(controller, rng, 8, 100)[1] < 0.01
    serve(controller, rng, 1, 300)
    assert controller.threshold > loose - 0.5


@pytest.mark.parametrize(("ensemble", "forgiven"), [(True, 0), (False, 1)])
def test_calibration_stands_until_rows_refute_it(ensemble, forgiven):
    controller = begun(-1.0, ensemble)
    for score in [-0.5, *[-1.5] * forgiven]:
        update(controller, np.array([score]), np.ones(1), np.ones(1))
    assert controller.threshold == -1
    update(controller, np.array([-1.5]), np.ones(1), np.ones(1))
    assert controller.threshold < -1.5


def test_an_alarm_tightens_at_once_and_the_threshold_comes_back_slowly():
    controller, rng = begun(), np.random.default_rng(0)
    serve(controller, rng, 1, 100)
    before = controller.threshold
    controller.tighten()
    assert controller.threshold == pytest.approx(before - np.log(4))
    update(controller, np.full(16, -4.0), np.zeros(16), np.ones(16))
    assert controller.threshold < before - 1


def test_a_successor_begins_at_the_threshold_that_the_rank_has_found():
    controller = begun()
    serve(controller, np.random.default_rng(0), 10, 100)
    found = controller.threshold
    controller.begin_model(0.0, 0, True)
    assert controller.threshold == pytest.approx(found, abs=0.4)


def test_estimated_rates_rise_with_the_score():
    rng = np.random.default_rng(0)
    checked = rng.integers(500, size=len(LEVELS) + 1)
    rates = np.empty(len(checked))
    lib.violation_rates(
        doubles(checked), doubles(rng.binomial(checked, 0.05)), 0.01, doubles(rates)
    )
    assert (np.diff(rates) >= 0).all() and rates.min() > 0.02


@pytest.mark.parametrize(("optimism", "fails"), [(20, False), (1000, True)])
def test_a_model_fails_only_if_its_best_rows_violate_too(optimism, fails):
    scores, violated = draw(np.random.default_rng(0), 500, optimism)
    assert violated.mean() > 0.4
    assert lib.fails_at_its_tightest(*compared(scores, 2 * violated), 0.01) == fails
