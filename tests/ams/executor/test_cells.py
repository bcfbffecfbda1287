"""Routines of one cell, and routines whose rows are on the last axis."""

import math
from collections import namedtuple

import cloudpickle
import numpy as np
import pytest
import torch

import ams
from support import drain, linear_model, save

Pair = namedtuple("Pair", "a b")


def marked(weight, **options):
    """A model that adds 100, and accepts a first input below 0.5."""
    return ams.surrogate("d", model=save(linear_model(weight, 100)), threshold=0.5, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: (a, b),
        lambda a, b: [a, b],
        lambda a, b: Pair(np.float32(a), np.array(b)),
        lambda a, b: {"sum": a, "count": int(b)},
        lambda a, b: np.array([[a], [b]]),
    ],
)
def test_a_function_of_numbers_returns_what_it_did(make):
    f = marked([[1, 1], [0, 2]])(lambda x, y: make(math.fsum([x, y]), 2.0 * y))
    assert repr(f(0.25, 3)) == repr(make(3.25, 6.0))
    for _ in range(3):
        assert repr(f(0.25, 3)) == repr(make(103.25, 106.0))
        assert repr(f(y=1.0, x=0.75)) == repr(make(1.75, 2.0))
    assert (f.stats().rows, f.stats().surrogate_rows) == (7, 3)


def test_the_physics_gets_the_callers_own_numbers_and_its_errors_come_through():
    @marked([[0, 1, 1]])
    def f(x, count, offset=0.5, fluid="air"):
        return sum(1.0 for _ in range(count)) / math.ceil(x) + offset

    assert [f(1, 2), f(1, 2), f(0.1, 3), f(0.1, 3, 1.5), f(1, 3)] == [2.5, 2.5, 103.5, 104.5, 3.5]
    with pytest.raises(TypeError):
        f(1, 2.5)
    assert f(0.1, 3, fluid="water") == 3.5 and f.stats().bypassed == 1
    assert cloudpickle.loads(cloudpickle.dumps(f))(1, 2) == 2.5


def test_a_first_result_that_happens_to_be_an_integer_rounds_nothing():
    f = marked([[1]])(lambda x: max(0, x))
    assert [f(-1.0), f(0.25), f(0.75)] == [0, 100.25, 0.75]


def test_numbers_and_arrays_share_a_domain(store):
    with_both = ams.surrogate("d", 1e-3)(lambda x, y: (np.exp(x), x * y))
    assert with_both(0.0, 2)[0] == 1 and with_both(np.ones(3), 2)[1].tolist() == [2, 2, 2]
    with_both(1.0, 5.0)
    ams.core.binding.deliver()
    drain(store)
    assert sorted(ams.Store(store).read("d")[1][:, 1]) == [0, 2, 2, 2, 5]


def test_arrays_of_another_shape_than_the_numbers_still_work(caplog):
    f = ams.surrogate("d", 1e-3)(lambda x: 2 * x)
    assert f(1.0) == 2 and f(np.ones((2, 3))).sum() == 12 and "calls with numbers" in caplog.text
    g = ams.surrogate("e", 1e-3)(lambda x: 2 * x)
    assert g(np.ones((2, 3))).sum() == 12 and g(1.0) == 2 and g.stats().bypassed == 1


def test_a_cell_may_have_vectors():
    f = marked([[0, 1, 1], [0, 0, 2]], row_dims=0)(lambda t, y: np.array([y[0] + y[1], 2 * y[1]]))
    assert f(0.0, np.array([1.0, 2])).tolist() == [3, 4]
    assert f(0.0, np.array([1.0, 2])).tolist() == f(0, [1, 2]).tolist() == [103, 104]
    assert f(0.0, np.ones(3)).tolist() == [2, 2] and f.stats().bypassed == 1


@pytest.mark.parametrize(
    "later, words",
    [
        (lambda y: None, "NoneType"),
        (lambda y: (1.0, 2.0), "another form"),
        (lambda y: y.fill(7) or 1.0, "writes into y"),
    ],
)
def test_what_a_surrogate_could_not_do_is_left_to_the_physics(caplog, later, words):
    calls = []

    @marked([[1]], row_dims=0)
    def f(y):
        calls.append(y[0])
        return later(y) if len(calls) > 1 else 1.0

    f(np.ones(1))
    assert f(np.ones(1)) == later(np.ones(1)) == f(np.zeros(1))
    assert calls == [1, 1, 0] and words in caplog.text


@pytest.mark.parametrize("order", "CF")
def test_rows_last_gives_the_function_its_own_layout(order):
    @marked([[0, 1, 1], [0, 0, 2], [0, 1, 0]], rows_last=True)
    def f(t, y):
        assert y.shape == (2, len(t)) and y.flags[f"{order}_CONTIGUOUS"]
        return np.stack([y[0] + y[1], 2 * y[1]]), y[0] + 0

    t, y = np.array([0.0, 1, 0, 1, 1]), np.array([[1.0, 2, 3, 4, 5], [5, 6, 7, 8, 9]], order=order)
    exact, _ = f(t, y)
    rates, first = f(t, y=y)
    np.testing.assert_array_equal(rates, exact + 100 * (t == 0))
    assert first.tolist() == [101, 2, 103, 4, 5] and rates.flags.c_contiguous
    values, derivatives = f.jacobian(t + 1, y)
    assert values[0].shape == (2, 5) and derivatives.shape == (5, 3, 3)


def test_rows_last_on_a_grid_and_with_tensors():
    f = marked([[0, 1], [2, 0]], rows_last=True, row_dims=2)(
        lambda y: torch.stack([y[1], 2 * y[0]])
    )
    y = torch.arange(24.0).reshape(2, 3, 4)
    exact = torch.stack([y[1], 2 * y[0]])
    assert torch.equal(f(y), exact) and torch.equal(f(y), exact + 100 * (y[0] == 0))


def test_rows_last_loses_no_write_into_an_argument(caplog):
    @marked([[1, 0]], rows_last=True)
    def f(y):
        y += 1
        return y[0] + 0

    y = np.zeros((2, 3))
    assert f(y).tolist() == [1, 1, 1] and y.sum() == 6 and "writes into y" in caplog.text


@pytest.mark.parametrize(
    "variables, said", [({}, 1), ({"AMS_MODE": "off"}, 0), ({"AMS_STORE": "s"}, 0)]
)
def test_ten_seconds_with_nothing_learning_are_mentioned_once(monkeypatch, caplog, variables, said):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with ams.Executor("d", 1e-3) as executor:
        for seconds in (6, 3, 2, 20):
            assert not caplog.text or seconds == 20
            executor._runner.core.count_direct_call(1, seconds * 10**9, False)
    assert caplog.text.count("with ams.session():") == said
