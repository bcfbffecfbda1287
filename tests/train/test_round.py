"""Training from rows alone, judged on fresh rows."""

import re

import numpy as np
import pytest

from ams.data.schema import Field, Schema
from ams.data.tolerance import Tolerance
from ams.model.backend import evaluate
from ams_train.data_split import UnusableRows
from rounds import share, train


def uniform(count, seed=0):
    return np.random.default_rng(seed).random((count, 2))


def smooth(x):
    return np.column_stack([np.exp(x[:, 0] * x[:, 1]), 2 + np.sin(3 * x[:, 0]) * x[:, 1]])


@pytest.fixture(scope="module")
def first():
    return train(uniform(6000), smooth(uniform(6000)))


def test_a_smooth_function_is_learnt_and_other_inputs_are_refused(first):
    x = uniform(5000, seed=1)
    assert share(first, x, smooth(x)) > 0.97
    assert share(first, x + 1.2, smooth(x + 1.2)) == 0


def test_the_guard_refuses_a_hole_inside_the_range():
    x = uniform(6000)
    x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    outcome, far = train(x, smooth(x)), uniform(1000, seed=1) * 0.3 + [0.7, 0]
    assert share(outcome, x, smooth(x)) > 0.97 and share(outcome, far, smooth(far)) == 0


def test_a_later_round_learns_a_new_range_keeps_the_old_and_wins(first):
    x = uniform(6000, seed=2) + np.array([0.5, 0])
    second = train(x, smooth(x), first)
    assert second.candidate.answered > 1.5 * second.incumbent.answered
    for test in (uniform(3000, seed=3), uniform(3000, seed=3) + np.array([0.5, 0])):
        assert share(second, test, smooth(test)) > 0.95


def test_rows_of_an_earlier_physics_are_left_out(first):
    x, test = uniform(6000, seed=2), uniform(3000, seed=3)
    second = train(x, 1.05 * smooth(x), first)
    assert len(second.kept) <= 6000 and share(second, test, 1.05 * smooth(test)) > 0.95


def decades(u):
    x = np.column_stack([10 ** (8 * u[:, 0] - 4), 500 + 1000 * u[:, 1]])
    return x, -(x[:, 0] ** 1.5) * np.exp(-9000 / x[:, 1])


def awkward_columns(u):
    x = np.column_stack([1e6 + u[:, 0], u[:, 1], u[:, 1], np.full(len(u), 3.0), u[:, 0] > 0.5])
    return x, np.column_stack([smooth(u), np.zeros(len(u)), np.full(len(u), 0.1)])


def undefined_corner(u):
    x, y = u.copy(), smooth(u)
    y[u.sum(axis=1) > 1.7] = np.nan
    x[::50, 0] = np.inf
    return x, y


@pytest.mark.parametrize("case", [decades, awkward_columns, undefined_corner])
def test_unkind_data_needs_no_setting(case):
    assert share(train(*case(uniform(8000))), *case(uniform(5000, seed=1))) > 0.85


def test_a_small_step_of_a_wide_state_is_learnt_as_an_increment():
    def step(u):
        return 100 * u - 50, 100 * u - 50 + 1e-3 * smooth(u)

    outcome = train(*step(uniform(6000)), rtol=0, atol=1e-5)
    assert outcome.model.outputs["base"].tolist() == [0, 1]
    assert share(outcome, *step(uniform(3000, seed=1))) > 0.95


def test_an_integer_output_is_answered_exactly():
    x = np.floor(4 * uniform(6000))
    x[:, 1] = uniform(6000, seed=1)[:, 0]
    schema = Schema((Field("x", (2,), "float64"),), (), (Field("n", (), "int32"),))
    assert share(train(x, x[:, 0] ** 2, schema=schema), x, x[:, 0] ** 2) > 0.95


def suggested(advice):
    """The tolerance in a sentence of advice, and the share that it claims."""
    terms, claimed = re.search(r"try (rtol=.*): .* answered ([\d.]+)%", advice).groups()
    return eval(f"dict({terms})"), float(claimed) / 100


def test_an_output_that_crosses_zero_is_named_with_a_tolerance_that_helps(first):
    x = uniform(8000)
    y = smooth(x) - [0, 2.4]
    (advice,) = train(x, y).advice
    assert advice.startswith("outputs[:, 1] comes near zero") and first.advice == []
    terms, claimed = suggested(advice)
    assert terms["rtol"] == 1e-3 and terms["atol"][0] == 0
    helped = train(x, y, **terms)
    assert helped.advice == [] and share(helped, x, y) > max(0.9, claimed - 0.03)


def test_one_tolerance_is_suggested_for_all_outputs_and_gives_the_share_claimed():
    def noisy(seed):
        x, noise = uniform(8000, seed), np.random.default_rng(seed + 9).normal(size=(8000, 3))
        return x, np.column_stack([smooth(x), 1 + x[:, 0]]) * (1 + noise * [3e-3, 1e-2, 0])

    failed = train(*noisy(0))
    (advice,) = failed.advice
    terms, claimed = suggested(advice)
    assert failed.candidate is None and claimed > 0.9
    assert terms["rtol"][1] > terms["rtol"][0] > 5e-3 > terms["rtol"][2]
    assert share(train(*noisy(0), **terms), *noisy(1)) > claimed - 0.1


def test_a_float_output_with_a_few_whole_values_is_answered_exactly():
    def phased(x):
        return np.column_stack([smooth(x), 1000.0 + (x[:, 0] > 0.3) + (x[:, 1] > 0.8)])

    outcome, x = train(uniform(8000), phased(uniform(8000)), rtol=1e-2), uniform(5000, seed=1)
    answers = evaluate(outcome.model, x, outcome.model.threshold)
    given = answers.predictions[answers.verdicts == 0, 2]
    assert share(outcome, x, phased(x)) > 0.85 and set(given) == {1000, 1001, 1002}
    assert np.mean(given != phased(x)[answers.verdicts == 0, 2]) < 0.01


def test_an_integer_code_that_has_never_been_set_must_be_exact():
    schema = Schema(
        (Field("x", (2,), "float64"),),
        (),
        (Field("y", (2,), "float64"), Field("code", (), "int32")),
    )
    x = uniform(4000)
    model = train(x, np.column_stack([smooth(x), np.zeros(4000)]), atol=5, schema=schema).model
    assert model.exact_for_classes(Tolerance.of(1e-3, 5, 0.01).by_column(schema)).atol == (
        5,
        5,
        0.25,
    )


@pytest.mark.parametrize("drift", [0, 2])
def test_drifting_inputs_get_an_ensemble(drift):
    x = uniform(4000) + np.linspace(0, drift, 4000)[:, None] * [1, 0]
    assert bool(train(x, smooth(x), seconds_per_row=1e-3).model.ensemble) == bool(drift)


def test_copies_of_one_mispredicted_state_are_no_change_of_physics(first):
    x = np.vstack([uniform(3000, seed=2), np.full((8, 2), 0.5)])
    y = smooth(x)
    y[-8:] *= 2
    assert len(train(x, y, first).kept) > 8000


def test_noise_gives_no_model_and_says_so():
    outcome = train(uniform(4000), 1 + 0.1 * uniform(4000, seed=1))
    assert outcome.candidate is None and "no threshold keeps risk=0.01" in outcome.problem


def test_too_few_rows_give_no_model():
    with pytest.raises(UnusableRows, match="too few rows"):
        train(uniform(1000), smooth(uniform(1000)))
