"""A routine whose answers are its next inputs: A + B -> C -> D, with a trace of D at first."""

from dataclasses import replace

import numpy as np
import pytest

import ams
from ams.data.schema import Field, Schema
from ams.data.tolerance import Tolerance
from ams.model.backend import evaluate
from ams.model.network import OUTPUT_COLUMN, plain_columns
from ams.model.reference import features
from ams_train import sizing
from ams_train.constraints import find_constraints
from ams_train.feedback import find_feedback
from ams_train.torch_steps import TorchOptimizer
from rounds import share, train
from support import publish, rows_of

ELEMENTS = np.array([[1, 0, 1, 1], [0, 1, 1, 1]])
STATE = Schema((), (Field("y", (4,), "float64"),), ())
TERMS = {"rtol": 1e-2, "atol": 1e-6}


def react(state):
    a, b, c, d = state.T
    bound, decayed = a * b / (3 + a + b), 0.1 * c
    return np.column_stack([a - bound, b - bound, c + bound - decayed, d + decayed])


def flow(state, rng):
    """Replace some cells by fresh ones."""
    leaving = rng.random(len(state)) < 0.05
    state[leaving] = rng.random((leaving.sum(), 4)) * [1, 1, 0.01, 1e-9] + [0.5, 0, 0, 0]
    return state


def visited(seed, calls=60):
    rng, state, seen = np.random.default_rng(seed), np.zeros((100, 4)), []
    for _ in range(100 + calls):
        seen.append(flow(state, rng))
        state = react(state)
    return np.concatenate(seen[100:])


@pytest.fixture(scope="module")
def learnt():
    return train(visited(0), react(visited(0)), schema=STATE, seconds_per_row=1e-3, **TERMS)


def test_feedback_is_found_without_inouts():
    x = visited(0)
    schema = Schema(
        (Field("dt", (), "float64"), Field("y", (4,), "float64")),
        (),
        (Field("new", (4,), "float64"), Field("heat", (), "float64")),
    )
    inputs = np.column_stack([np.random.default_rng(0).random(len(x)), x])
    rows = rows_of(inputs, np.column_stack([react(x), 900 + 50 * x[:, 0]]))
    tolerance = Tolerance.of(1e-2, 1e-6, 0.01).by_column(schema)
    assert find_feedback(rows, schema, tolerance).tolist() == [1, 2, 3, 4, -1]


def test_inputs_are_deaf_to_errors_within_the_tolerance(learnt):
    x = visited(1)
    moved = features(learnt.model.inputs, x * 1.01 + 1e-6) - features(learnt.model.inputs, x)
    assert np.abs(moved).max() < 0.25


def test_answers_keep_the_laws_and_bounds_that_the_card_lists(learnt):
    model, x = learnt.model, visited(1)
    assert len(model.card.laws) == 2 and all("is conserved" in law for law in model.card.laws)
    assert model.card.bounds == ("y >= 0",) and share(learnt, x, react(x)) > 0.9
    answers = evaluate(model, x, model.threshold)
    given = answers.verdicts == 0
    assert answers.predictions[given].min() >= 0
    assert np.abs((answers.predictions - x)[given] @ ELEMENTS.T).max() < 1e-12


def test_a_law_is_found_in_narrow_data_though_the_solver_keeps_it_only_roughly():
    # As early in a run, each direction varies less than the last, so no gap sets the law apart.
    rng, schema = np.random.default_rng(0), Schema((), (Field("y", (9,), "float64"),), ())
    directions = np.linalg.qr(np.column_stack([np.ones(9), rng.normal(size=(9, 8))]))[0].T
    spreads = np.geomspace(1, 4e-7, 8)
    changes = rng.normal(size=(500, 9)) * [3e-8, *spreads] @ directions
    x = 1 + rng.random((500, 9))
    tolerance = Tolerance.of(1e-5, 1e-9, 0.01).by_column(schema)
    columns = plain_columns(OUTPUT_COLUMN, 9)
    found = find_constraints(
        rows_of(x, x + 0.1 * changes), schema, tolerance, columns, np.arange(9)
    )
    assert len(found.laws) == 1
    np.testing.assert_allclose(found.laws[0, :9] / found.laws[0, 0], 1, rtol=0.02)


def test_one_row_that_breaks_a_law_removes_it_and_leaves_the_other(learnt):
    x, model = visited(0), learnt.model
    y = react(x)
    y[1234, 0] += 0.1
    found = find_constraints(rows_of(x, y), STATE, model.tolerance, model.outputs, np.arange(4))
    (law,) = found.laws
    np.testing.assert_allclose(law[:4] / law[1], ELEMENTS[1], atol=1e-9)


def closed_loop(executor, physics, calls):
    """For each call, the rows that the model answered and those of them that violate."""
    rng, state, counts = np.random.default_rng(2), visited(2, 1), []

    def compute(ins, inouts, outs):
        inouts[0][:] = physics(inouts[0])

    for _ in range(calls):
        exact = physics(flow(state, rng))
        executor.execute(compute, inouts=[state])
        wrong = np.abs(state - exact) > 1e-6 + 1e-2 * np.abs(exact)
        counts.append([(state != exact).any(axis=1).sum(), wrong.any(axis=1).sum()])
    return np.array(counts)


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_rank_keeps_a_model_in_use_on_its_own_answers(
    learnt, store_writer, monkeypatch, calibrated
):
    publish(store_writer, learnt.model if calibrated else replace(learnt.model, threshold=-20.0))
    monkeypatch.setenv("AMS_MODE", "frozen")
    with ams.Executor("d", **TERMS) as executor:
        answers, wrong = closed_loop(executor, react, 500).sum(axis=0)
    assert answers > 0.88 * 50_000 and wrong <= 0.01 * answers


def test_a_model_that_fails_at_its_tightest_is_withdrawn(learnt, store_writer, monkeypatch):
    publish(store_writer, learnt.model)
    monkeypatch.setenv("AMS_MODE", "frozen")
    with ams.Executor("d", **TERMS) as executor:
        _, wrong = closed_loop(executor, lambda state: 0.9 * react(state), 20).sum(axis=0)
    assert wrong == 0 and executor.stats().withdrawn == [1]


@pytest.mark.parametrize("cores", [2, 4])
def test_a_job_with_more_cores_learns_as_well(monkeypatch, cores):
    """Two cores give each member a thread, and more go to torch if the network is wide."""
    made = []
    monkeypatch.setattr(sizing, "_TORCH_WIDTH", 0)
    monkeypatch.setattr(TorchOptimizer, "__del__", lambda self: made.append(1), raising=False)
    x, test = visited(0), visited(1)
    outcome = train(x, react(x), schema=STATE, seconds_per_row=1e-3, cores=cores, **TERMS)
    assert share(outcome, test, react(test)) > 0.9 and bool(made) == (cores > 2)
