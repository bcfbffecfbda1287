"""`smooth=True`, `hold()` and `jacobian()`."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import newton

import ams
from ams.core import binding
from ams.model.file import encode_model
from ams.model.network import Activation, Layer
from ams.model.reference import ReferenceBackend
from models import answer, random_model, random_refined
from support import dear, linear_model, publish, save, wait_for


class Smooth:
    def __init__(self, model, kernel):
        self.model = binding.Model.decode(encode_model(model), kernel)

    def predict(self, *arguments):
        return self.model.predict(*arguments, True)


@pytest.mark.parametrize("kernel", binding.INSTRUCTION_SETS)
@pytest.mark.parametrize("kind", ["own score", "gate", "ensemble", "laws"])
def test_the_kernel_in_float64_computes_the_same_model(kernel, kind):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        if kind in ("own score", "gate"):
            model = random_model(rng, 3, [20, 9], 4, gated=kind == "gate")
        else:
            model = random_refined(
                rng, 3, [20, 9], 4, ensemble=True, laws=2 if kind == "laws" else None
            )
        if kind == "laws":  # with bounds, the two meet the laws in different ways
            model.constraints.bounds[:] = -np.inf, np.inf
        x = rng.uniform(0.2, 3, (70, 3))
        expected, verdicts, scores = answer(ReferenceBackend(model), x, 4)
        ours = answer(Smooth(model, kernel), x, 4)
        accepted = verdicts == 0
        assert np.mean(ours[1] == verdicts) > 0.95
        np.testing.assert_allclose(ours[0][accepted], expected[accepted], rtol=2e-3, atol=2e-4)
        np.testing.assert_allclose(ours[2][accepted], scores[accepted], rtol=1e-2, atol=1e-2)
        np.testing.assert_array_equal(answer(Smooth(model, kernel), x[5:6], 4)[0][0], ours[0][5])


def nearly_right(factor=1.0005):
    """For the physics 2 x[1]. It accepts x[0] below 0.5, and x[1] from 1 to 2."""
    model = linear_model([[0, 2 * factor]])
    model.inputs["low"][1], model.inputs["high"][1] = 1, 2
    return model


def doubling(model, **options):
    return ams.surrogate("d", 1e-3, model=model and save(model), **options)(lambda a, b: 2 * b)


HOOKS = {"native": {}, "in Python": {"correct": lambda inputs, outputs: None}}


@pytest.mark.parametrize("operations", HOOKS)
@pytest.mark.parametrize("edge", ["score", "box"])
def test_answers_are_repeatable_and_have_no_step_at_the_gate(edge, operations):
    f, line = doubling(nearly_right(), smooth=True, **HOOKS[operations]), np.linspace(0, 1, 4001)
    a, b = (line, np.full(4001, 1.5)) if edge == "score" else (0 * line, 1.5 + line)
    error = f(a, b) / (2 * b) - 1
    assert error[0] == pytest.approx(5e-4, rel=1e-3) and error[-1] == 0
    assert np.abs(np.diff(error)).max() < 3e-6 and np.abs(error).max() < 5.1e-4
    for _ in range(5):
        np.testing.assert_array_equal(f(a, b) / (2 * b) - 1, error)
    assert f.stats().audits > 20 and f.stats().surrogate_rows > 6000


def test_a_blend_stays_within_the_tolerance():
    f = doubling(linear_model([[3, 2]], -1.5), smooth=True)  # right only at the gate
    a = np.linspace(0.5, 0.7, 500)
    error = f(a, 1 + 0 * a) / 2 - 1
    assert 9e-4 < error.max() <= 1e-3 and not f.stats().surrogate_rows


def curved():
    """It gives tanh(x), and is sure of every row."""
    hidden = Layer(np.ones((1, 1), np.float32), np.zeros(1, np.float32), Activation.TANH)
    last = Layer(np.array([[1], [0]], np.float32), np.zeros(2, np.float32))
    return save(replace(linear_model([[1]]), layers=(hidden, last)))


def test_newton_converges_to_rounding_and_a_solver_without_smooth_is_told_once(caplog):
    targets = np.linspace(0.2, 0.8, 50)

    def solve(**options):
        f = ams.surrogate("d", 1e-3, model=curved(), **options)(lambda x: np.tanh(x))
        x = targets.copy()
        for _ in range(8):
            y = f(x)
            x = x - (y - targets) / np.clip((f(x + 1e-8) - y) / 1e-8, 0.1, 1)
        assert f.stats().share > 0.5
        return np.abs(np.tanh(x) - targets).max()

    assert solve(smooth=True) < 1e-13 and not caplog.text
    assert solve() > 1e-9 and caplog.text.count("pass smooth=True") == 1


def test_a_simulation_that_changes_slowly_is_not_taken_for_a_solver(caplog):
    f, b = doubling(nearly_right()), np.linspace(1.1, 1.9, 20)
    for step in range(60):
        f(0 * b, b + 1e-7 * step)
    assert f.stats().surrogate_rows and not caplog.text


A, B = np.zeros(200), np.linspace(1, 2, 200)


def factor_of(f):
    return round(float(np.median(f(A, B) / (2 * B))), 5)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_hold_keeps_its_model_for_every_thread_while_another_is_published(store_writer, smooth):
    publish(store_writer, nearly_right(1.0002))
    f, other = (ams.surrogate("d", 1e-3, smooth=smooth)(lambda a, b: dear(b, 2 * b)) for _ in "ab")
    wait_for(lambda: factor_of(f) == 1.0002)
    with f.hold():
        assert factor_of(f) == 1.0002
        publish(store_writer, nearly_right(1.0004))
        wait_for(lambda: factor_of(other) == 1.0004)
        with f.hold():
            assert factor_of(f) == 1.0002
        seen = []
        (thread := threading.Thread(target=lambda: seen.append(factor_of(f)))).start()
        thread.join()
        assert [factor_of(f), *seen] == [1.0002] * 2
    assert factor_of(f) == 1.0004


def test_a_model_that_fails_its_audits_is_dropped_inside_a_hold():
    factor, wrong = [2.0], 0
    f = ams.surrogate("d", 1e-3, model=save(nearly_right()), smooth=True)(
        lambda a, b: factor[0] * b
    )
    with f.hold():
        assert factor_of(f) == 1.0005
        factor[0] = 3.0
        for _ in range(20):
            wrong += np.count_nonzero(f(A, B) != 3 * B)
    assert wrong == 0 and f.stats().withdrawn == [0]


@pytest.mark.parametrize("bad_share", [0.015, 0.03, 0.2])
def test_the_promise_holds_although_audits_leave_violations_in_place(monkeypatch, bad_share):
    monkeypatch.setenv("AMS_MODE", "frozen")  # whose audits are seeded by the domain's name
    rng, model, kept = np.random.default_rng(0), save(nearly_right()), []

    def physics(a, b):
        return 2 * b * np.where(b > 2 - bad_share, 1.1, 1)

    for run in range(200):
        f, wrong = ams.surrogate(f"d{run}", 1e-3, model=model, smooth=True)(physics), 0
        with f.hold():
            for b in rng.uniform(1, 2, (100, 20)):
                wrong += np.count_nonzero(np.abs(f(0 * b, b) / physics(0, b) - 1) > 1e-3)
        kept.append(wrong <= 0.01 * f.stats().surrogate_rows + 10)
    assert np.mean(kept) >= 0.95


@pytest.mark.parametrize("smooth", [False, True])
def test_derivatives_fit_the_answers_of_the_network_of_the_blend_and_of_the_physics(smooth):
    f = doubling(nearly_right(), smooth=smooth)
    a, b = np.array([0.1, 0.56, 0.9]), np.full(3, 1.5)
    values, derivatives = f.jacobian(a, b)
    assert derivatives.shape == (3, 1, 2) and values[2] == 3
    np.testing.assert_allclose(derivatives[[0, 2], 0], [[0, 2.001], [0, 2]], atol=1e-6)
    above, below = (f.jacobian(a + step, b)[0] for step in (1e-5, -1e-5))
    assert derivatives[1, 0, 0] == pytest.approx((above - below)[1] / 2e-5, rel=1e-5)
    assert derivatives[1, 0, 0] < -0.01


def test_derivatives_by_columns_numbers_integers_and_at_zero():
    @ams.surrogate("d", 1e-3, smooth=True)
    def f(x, kind, scale, count=2):
        assert (x >= 0).all()
        return scale * x[:, 0] * x[:, 1], sum(x**2 * kind[:, None] for _ in range(count))

    x, kind = np.array([[1.0, 2], [0, 3]]), np.array([1, 2])
    (product, _), derivatives = f.jacobian(x, kind, scale=10)
    assert product.tolist() == [20, 0]
    expected = [[[20, 10, 0, 2, 0], [4, 0, 0, 0, 0], [0, 8, 0, 0, 0]]]
    expected += [[[30, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 24, 0, 0, 0]]]
    np.testing.assert_allclose(derivatives, expected, atol=1e-6)


def test_derivatives_of_one_cell_serve_scipy():
    f = ams.surrogate("d", 1e-3, model=curved(), smooth=True)(lambda x: float(np.tanh(x)))
    root = newton(lambda x: f(x) - 0.5, 0.1, lambda x: f.jacobian(x)[1].item(), tol=1e-12)
    assert root == pytest.approx(np.arctanh(0.5), abs=1e-12) and f.stats().surrogate_rows


def test_an_executors_derivatives_are_of_its_outs_and_inouts():
    def physics(ins, inouts, outs):
        outs[0][:] = ins[0] * inouts[0]
        inouts[0] **= 2

    x, y, z = np.array([2.0, 3]), np.array([5, 7], np.float32), np.zeros(2)
    with ams.Executor("d", 1e-3, smooth=True) as executor, executor.hold():
        derivatives = executor.jacobian(physics, [x], [y], [z])
    assert (y.tolist(), z.tolist()) == ([25, 49], [10, 21])
    np.testing.assert_allclose(derivatives, [[[5, 2], [0, 10]], [[7, 3], [0, 14]]], rtol=1e-4)
