"""Regions where a trained model fails without its score showing it. Every answer is recomputed."""

import numpy as np
import pytest

import ams
from ams.executor.actions import DefaultPolicy
from core_parts import compared, doubles, ffi, lib
from rounds import train
from support import linear_model, publish


def cold(x):
    return 1 + 0.3 * x[:, 0] + 0.2 * np.sin(3 * x[:, 1]) + 0.1 * x[:, 2:].sum(axis=1)


def heat(x):
    """In a spot that 0.1% of the rows lie in. Further inputs do not matter."""
    return 1000 * np.exp(-((x[:, 0] - 0.6) ** 2 + (x[:, 1] - 0.4) ** 2) / 0.005**2)


def hot(x):
    return cold(x) + heat(x)


def failing(x):
    return np.where((x[:, 0] < 0.04) & (x[:, 1] > 0.975), np.nan, cold(x))


def uniform(rows, inputs, seed=0):
    return np.random.default_rng(seed).random((rows, inputs))


@pytest.fixture(scope="module")
def models():
    return {n: train(uniform(6000, n), cold(uniform(6000, n))).model for n in (2, 5)}


@pytest.fixture(autouse=True)
def frozen(monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")


def simulate(store_writer, model, physics, calls, rows=2000, **options):
    """The inputs of a run, its results and its counts."""
    publish(store_writer, model)
    x, y = uniform(calls * rows, model.schema.n_inputs, seed=1), np.empty(calls * rows)

    def compute(ins, _, outs):
        outs[0][:] = physics(ins[0])

    with ams.Executor("d", rtol=1e-3, **options) as executor:
        for given, wanted in zip(np.split(x, calls), np.split(y, calls), strict=True):
            executor.execute(compute, [given], outs=[wanted])
    return x, y, executor.stats()


@pytest.mark.parametrize(("inputs", "policy"), [(2, None), (2, DefaultPolicy()), (5, None)])
def test_a_hot_spot_that_the_model_has_never_seen_delivers_its_heat(
    store_writer, models, inputs, policy
):
    x, y, stats = simulate(store_writer, models[inputs], hot, 1500, policy=policy)
    spot = (heat(x) > 0.01) & (np.arange(len(x)) > len(x) // 2)  # an audit must find it first
    assert (y - cold(x))[spot].sum() > 0.9 * heat(x)[spot].sum() and stats.share > 0.95


def test_rows_for_which_the_physics_fails_reach_it(store_writer, models):
    x, y, stats = simulate(store_writer, models[2], failing, 4000)
    reached = np.isnan(y[np.isnan(failing(x))])
    assert reached.mean() > 0.9 and stats.share > 0.95
    assert reached[reached.argmax() :].mean() > 0.99  # once an audit has found the first
    assert stats.worst_audit.physics is None


@pytest.mark.parametrize("rows", [64, 20_000])
def test_a_model_that_fails_in_one_region_goes_on_elsewhere(store_writer, models, rows):
    def edited(x):
        return cold(x) * np.where(x[:, 0] < 0.1, 1.05, 1)

    x, y, stats = simulate(store_writer, models[2], edited, 400_000 // rows, rows)
    wrong = np.count_nonzero(np.abs(y / edited(x) - 1) > 1e-3)
    assert stats.share > 0.75 and wrong < 0.003 * stats.surrogate_rows and not stats.withdrawn


@pytest.mark.parametrize("physics", [hot, failing])
def test_a_model_refuses_from_the_start_what_stored_rows_have_shown(store_writer, physics):
    stored = uniform(12_000, 2)
    model = train(stored, physics(stored), seconds_per_row=1e-3).model
    x, y, stats = simulate(store_writer, model, physics, 20)
    exact = physics(x)
    rare = ~(exact < 3)
    wrong = ~np.isclose(y, exact, rtol=1e-3, equal_nan=True)
    assert rare.sum() > 10 and wrong[rare].mean() < 0.15 and stats.share > 0.85


COLUMNS = ffi.from_buffer(linear_model([[1, 1]]).inputs)


def boxes_of(zones):
    boxes = np.empty((lib.zones_count(zones), 2, 2))
    lib.zones_copy_boxes(zones, doubles(boxes))
    return boxes


def test_zones_that_find_nothing_close_and_their_cost_is_bounded():
    """Violations that are scattered at random have no neighbourhood to refuse."""
    zones, rng = ffi.gc(lib.zones_new(2), lib.zones_free), np.random.default_rng(0)
    refused = most = 0
    for _ in range(500):
        x, errors = rng.random((2000, 2)), np.where(rng.random(2000) < 0.004, 1e4, 0)
        excluded, audited = np.zeros(2000, bool), rng.random(2000) < 0.01
        for low, high in boxes_of(zones):
            excluded |= ((x >= low) & (x <= high)).all(axis=1)
        for inputs in x[audited]:
            lib.zones_note_audit(zones, doubles(inputs), 2000, 0.01)
        seen = excluded | audited
        scores, inputs = np.where(excluded, np.inf, -1)[seen], x[seen]
        lib.zones_update(zones, COLUMNS, *compared(scores, errors[seen], 1, inputs), 0, False)
        refused += excluded.sum()
        most = max(most, lib.zones_count(zones))
    assert 0 < refused < 0.01 * 10**6 and most <= lib.MAX_ZONES


def test_each_of_many_counterexamples_gets_a_zone():
    zones, points = ffi.gc(lib.zones_new(2), lib.zones_free), np.arange(20.0)[:, None] * [1, 1]
    lib.zones_adopt(zones, COLUMNS, doubles(np.column_stack([points, np.full(20, np.inf)])), 20)
    assert sorted(boxes_of(zones).mean(axis=1)[:, 0].round(6)) == list(range(20))
