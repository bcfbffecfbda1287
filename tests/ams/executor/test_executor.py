"""Calls through a given model. It adds 100 to the truth, which shows who answered a row."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ams
from ams.executor.actions import DefaultPolicy
from ams.executor.pipeline import Pipeline
from support import Recorder, linear_model, save


def marked(weight, **options):
    return ams.Executor("d", model=save(linear_model(weight, 100)), threshold=0.5, **options)


def mark(gate):
    return 100 * (gate < 0.5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_without_a_model_the_physics_gets_the_callers_own_arrays(tmp_path):
    x, y, seen = np.arange(3.0), np.zeros(3), []
    with ams.Executor("d", rtol=1e-3) as executor:
        executor.execute(lambda ins, _, outs: seen.extend([*ins, *outs]), ins=[x], outs=[y])
    assert seen[0] is x and seen[1] is y
    assert executor.stats().no_model == executor.stats()["rows"] == 3
    assert not list(tmp_path.iterdir())


def test_misses_go_to_the_physics_in_one_callback_and_in_order():
    x, y, physics = np.array([0.9, 0.1, 0.5, 0.2, 0.7]), np.empty(5), Recorder(lambda x: 2 * x)
    executor = marked([[2]])
    executor.execute(physics, ins=[x], outs=[y])
    assert [call.tolist() for call in physics.calls] == [[0.9, 0.5, 0.7]]
    np.testing.assert_allclose(y, 2 * x + mark(x), atol=1e-4)
    stats = executor.stats()
    assert (stats.surrogate_rows, stats.physics_rows, stats.uncertain, stats.audits) == (2, 3, 3, 0)


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_there_is_no_callback_without_misses(rows):
    y, physics = np.empty((rows, 1)), Recorder(None)
    marked([[2, 0]]).execute(physics, ins=[np.full((rows, 2), 0.25)], outs=[y])
    assert physics.calls == [] and y.tolist() == [[100.5]] * rows


def test_no_rows_and_no_model_is_no_callback():
    physics = Recorder(None)
    ams.Executor("d", rtol=1e-3).execute(physics, ins=[np.empty((0, 3))], outs=[np.empty(0)])
    assert physics.calls == []


def test_columns_are_ins_then_inouts_and_outs_then_inouts(rng):
    gate, tensor = rng.random(40), rng.random((2, 3, 40)).T
    state, out = rng.random((40, 2)), np.empty(40, np.float32)
    weight = rng.integers(-3, 4, (3, 9))
    wanted = np.column_stack([gate, tensor.reshape(40, 6), state]) @ weight.T + mark(gate)[:, None]

    def physics(ins, inouts, outs):
        assert ins[1].shape[1:] == (3, 2) and outs[0].dtype == np.float32
        result = np.column_stack([ins[0], ins[1].reshape(-1, 6), inouts[0]]) @ weight.T
        outs[0][:], inouts[0][:] = result[:, 0], result[:, 1:]

    marked(weight).execute(physics, ins=[gate, tensor], inouts=[state], outs=[out])
    np.testing.assert_allclose(np.column_stack([out, state]), wanted, atol=1e-4)


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize("grid", [(4, 7), (3, 5, 2)])
@pytest.mark.parametrize("order", ["C", "F", "ghost cells"])
def test_grids(rng, with_model, grid, order):
    def field(*trailing):
        if order != "ghost cells":
            return np.zeros(grid + trailing, order=order)
        return np.zeros([n + 2 for n in grid] + list(trailing))[(slice(1, -1),) * len(grid)]

    gate, state, out = field(), field(), field(2)
    gate[...], state[...] = rng.random((2, *grid))
    before = state.copy()

    def physics(ins, inouts, outs):
        outs[0][:] = np.column_stack([ins[0], inouts[0]])
        inouts[0] *= 3

    executor = marked([[1, 0], [0, 1], [0, 3]]) if with_model else ams.Executor("d", rtol=1e-3)
    executor.execute(physics, [gate], [state], [out], row_dims=len(grid))
    extra = mark(gate) * with_model
    np.testing.assert_allclose(state, 3 * before + extra, atol=1e-4)
    np.testing.assert_allclose(out, np.stack([gate + extra, before + extra], -1), atol=1e-4)


@pytest.mark.parametrize("shift", [0, 1])
def test_an_output_may_alias_an_input(rng, shift):
    memory = rng.random(201)
    x = memory[:200].copy()
    marked([[2]]).execute(Recorder(lambda x: 2 * x), [memory[:200]], outs=[memory[shift:][:200]])
    np.testing.assert_allclose(memory[shift:][:200], 2 * x + mark(x), atol=1e-4)


def test_integer_boolean_and_byte_swapped_fields():
    ins = [np.array([0.25, 0.75], ">f8"), np.array([3, 4], np.int16), np.array([True, True])]
    outs = [np.zeros(2, np.int64), np.zeros(2, ">f4"), np.zeros(2, bool)]

    def physics(ins, inouts, outs):
        outs[0][:], outs[1][:], outs[2][:] = 2**60 + 1, 1.5, False

    marked([[0, 0.9, 0], [1, 0, 1], [0, 0, 0]]).execute(physics, ins, outs=outs)
    assert [out.tolist() for out in outs] == [[103, 2**60 + 1], [101.25, 1.5], [True, False]]


def test_packed_outs_start_with_the_callers_values():
    y = np.array([7.0, 8.0])
    marked([[0]]).execute(lambda *_: None, ins=[np.array([0.1, 0.9])], outs=[y])
    assert y.tolist() == [100, 8]


def test_rows_that_are_not_finite_go_to_the_physics_and_are_counted():
    x = np.array([[0.1, 0], [np.nan, 0], [0.1, np.inf], [0.1, 1e30]])
    y, executor = np.empty(4), marked([[0, 1e30]])
    executor.execute(Recorder(lambda x: -1), ins=[x], outs=[y])
    assert y.tolist() == [100, -1, -1, -1] and executor.stats().not_finite == 3


def test_an_exception_reaches_the_caller_and_leaves_fields_and_executor_sound():
    error, state, executor = KeyError("mine"), np.array([0.1, 0.9]), marked([[2]])

    def failing(ins, inouts, outs):
        inouts[0][:] = -1
        raise error

    with pytest.raises(KeyError) as caught:
        executor.execute(failing, inouts=[state])
    assert caught.value is error and state.tolist() == [0.1, 0.9]
    executor.execute(lambda _, inouts, __: inouts[0].fill(5), inouts=[state])
    np.testing.assert_allclose(state, [100.2, 5])


def test_threads_in_the_physics_together_keep_their_own_rows():
    executor, together = marked([[2]]), threading.Barrier(4, timeout=60)

    def physics(ins, inouts, outs):
        together.wait()
        outs[0][:] = 2 * ins[0]

    def work(seed):
        for _ in range(30):
            x, y = np.random.default_rng(seed).random(100), np.empty(100)
            executor.execute(physics, ins=[x], outs=[y])
            np.testing.assert_allclose(y, 2 * x + mark(x), atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert executor.stats().rows == 4 * 30 * 100


def test_the_physics_may_call_the_executor():
    executor, y = marked([[2]]), np.empty(2)

    def physics(ins, inouts, outs):
        executor.execute(physics, ins=[ins[0] - 0.5], outs=outs)

    executor.execute(physics, ins=[np.array([0.125, 1.25])], outs=[y])
    assert y.tolist() == [100.25, 100.5]


def test_a_policy_can_add_a_step():
    misses = []

    class Watching:
        def make_pipeline(self, *, with_model):
            usual = DefaultPolicy().make_pipeline(with_model=with_model).actions
            return Pipeline(*usual, lambda call: misses.append(call.misses))

    marked([[1]], policy=Watching()).execute(Recorder(abs), [np.arange(4.0)], outs=[np.empty(4)])
    assert misses == [3]


def test_a_corrupt_model_costs_speed_only(caplog):
    path = save(linear_model([[2]], 100))
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    y = np.empty(1)
    executor = ams.Executor("d", model=path, threshold=0.5)
    executor.execute(Recorder(lambda x: 2 * x), ins=[np.array([0.25])], outs=[y])
    assert y[0] == 0.5 and "checksum" in caplog.text and str(path) in caplog.text


@pytest.mark.parametrize("mode", ["off", "collect"])
def test_modes_without_a_model_ignore_a_given_one(monkeypatch, mode):
    monkeypatch.setenv("AMS_MODE", mode)
    y = np.empty(1)
    marked([[2]]).execute(Recorder(lambda x: 2 * x), ins=[np.array([0.25])], outs=[y])
    assert y[0] == 0.5
