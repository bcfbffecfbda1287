"""The hook that restores invariants."""

import numpy as np
import pytest

import ams
from support import Recorder, linear_model, save

X = np.linspace(0, 1, 2000)


@pytest.fixture
def biased(monkeypatch):
    """A model that gives 2x + 1.1, and accepts x below 0.5."""
    monkeypatch.setenv("AMS_MODE", "frozen")
    return {"rtol": 1e-3, "model": save(linear_model([[2]], 1.1))}


def test_it_gets_the_accepted_rows_with_their_old_values_and_audits_judge_its_result(biased):
    state, seen = X.copy(), []

    def correct(inputs, outputs):
        seen.append(inputs[0].copy())
        outputs[0] -= 0.1

    def physics(ins, inouts, outs):
        inouts[0][:] = 2 * inouts[0] + 1

    executor = ams.Executor("d", correct=correct, **biased)
    executor.execute(physics, inouts=[state])
    np.testing.assert_array_equal(seen, [X[:1000]])
    np.testing.assert_allclose(state, 2 * X + 1, 1e-6)
    stats = executor.stats()
    assert stats.audits and stats.surrogate_rows and not stats.violations


def test_a_row_that_it_spoils_goes_to_the_physics(biased):
    def correct(inputs, outputs):
        outputs[0][:] = np.where(inputs[0] < 0.25, np.nan, outputs[0] - 0.1)

    f = ams.surrogate("d", correct=correct, **biased)(lambda x: 2 * x + 1)
    f(X)
    np.testing.assert_allclose(f(X), 2 * X + 1, 1e-6)
    assert f.stats().not_finite == 500


def test_if_it_raises_the_fields_are_unchanged(biased):
    y, executor = np.zeros(2000), ams.Executor("d", correct=lambda *_: 1 / 0, **biased)
    with pytest.raises(ZeroDivisionError):
        executor.execute(Recorder(lambda x: x), [X], outs=[y])
    assert not y.any()
    with pytest.raises(ams.AMSError, match="d: correct must be callable"):
        ams.Executor("d", 1e-3, correct=3)
