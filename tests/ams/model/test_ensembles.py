"""Ensembles and their neighbours, on every back end."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ams.data.rows import Reason
from ams.model.backend import KERNELS
from ams.model.reference import LEAST_ERROR, ReferenceBackend
from models import ROW_COUNTS, TWINS, answer, constant_members, opener, predict, random_refined
from support import linear_model

NATIVE = KERNELS[:-1]
SHAPES = {
    "seed": st.integers(0, 2**32),
    "n_in": st.integers(1, 9),
    "hidden": st.lists(st.integers(1, 70), max_size=3),
    "n_out": st.integers(1, 9),
    "rows": st.sampled_from(ROW_COUNTS),
    "dtypes": st.tuples(*[st.sampled_from([np.float32, np.float64])] * 2),
}


@pytest.fixture(params=[*KERNELS, *TWINS])
def anywhere(request, monkeypatch):
    return opener(request.param, monkeypatch)


@pytest.fixture(params=KERNELS)
def on_host(request, monkeypatch):
    return opener(request.param, monkeypatch)


def spoilt_rows(rng, rows, columns, dtype):
    values = rng.uniform(0.2, 3, (rows, columns)).astype(dtype)
    spoilt = rng.random(values.shape) < 0.02
    values[spoilt] = rng.choice([np.nan, np.inf, -np.inf, -1.0], spoilt.sum())
    return values


def assert_same_answers(backend, oracle, inputs, n_out, dtype):
    ours, theirs = np.zeros((2, len(inputs), n_out), dtype)
    verdicts, scores = predict(backend, [inputs], [ours], 0.2)
    wanted, wanted_scores = predict(oracle, [inputs], [theirs], 0.2)

    clear = ~(np.abs(wanted_scores - 0.2) < 1e-3)
    np.testing.assert_array_equal(verdicts[clear], wanted[clear])
    scored = np.isin(wanted, [Reason.ACCEPTED, Reason.UNCERTAIN])
    # The members' difference cancels, so it is the errors that agree, and not their logs.
    errors = np.exp(scores[scored]), np.exp(wanted_scores[scored])
    np.testing.assert_allclose(*errors, rtol=1e-4, atol=1e-4)
    sizes = 1 + np.abs(theirs[scored]).max(axis=1, keepdims=True)  # a law mixes a row's outputs
    np.testing.assert_allclose(ours[scored] / sizes, theirs[scored] / sizes, rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", [*NATIVE, *TWINS])
@pytest.mark.parametrize("ensemble", [True, False])
@given(laws=st.none() | st.integers(0, 4), **SHAPES)
def test_ensembles_and_constraints_match_the_oracle(
    monkeypatch, name, ensemble, laws, seed, n_in, hidden, n_out, rows, dtypes
):
    rng, laws = np.random.default_rng(seed), laws and min(laws, n_out)
    model = random_refined(rng, n_in, hidden, n_out, ensemble=ensemble, laws=laws)
    backend, inputs = opener(name, monkeypatch)(model), spoilt_rows(rng, rows, n_in, dtypes[0])
    assert_same_answers(backend, ReferenceBackend(model), inputs, n_out, dtypes[1])


@pytest.mark.parametrize("name", NATIVE)
@given(
    neighbours=st.sampled_from([1, 3, 4, 5, 16, 17, 70, 300]),
    stencil=st.sampled_from([1, 2, 7, 16, 32]),
    batches=st.lists(st.sampled_from(ROW_COUNTS), min_size=1, max_size=4),
    **SHAPES,
)
def test_the_correction_matches_the_oracle_after_each_batch(
    monkeypatch, name, neighbours, stencil, batches, seed, n_in, hidden, n_out, rows, dtypes
):
    rng = np.random.default_rng(seed)
    model = random_refined(
        rng, n_in, hidden, n_out, ensemble=True, laws=1, neighbours=neighbours, stencil=stencil
    )
    backend, oracle = opener(name, monkeypatch)(model), ReferenceBackend(model)
    for count in batches:
        exact = spoilt_rows(rng, count, n_in, dtypes[0]), spoilt_rows(rng, count, n_out, dtypes[1])
        backend.remember(*exact)
        oracle.remember(*exact)
        inputs = spoilt_rows(rng, rows, n_in, dtypes[0])
        assert_same_answers(backend, oracle, inputs, n_out, dtypes[1])


def test_the_answer_is_the_mean_and_the_score_the_largest_difference(anywhere):
    model = constant_members([1, 10, 1.4], [2, 30, 4.4], rtol=0.1, atol=[1, 2, 100])
    model.outputs["is_integer"][2] = 1
    outputs, verdicts, scores = answer(anywhere(model), np.zeros((1, 1)), 3, np.log(5))
    assert outputs.tolist() == [[1.5, 20, 2]] and verdicts.tolist() == [Reason.UNCERTAIN]
    assert np.exp(scores) == pytest.approx(20 / (2 + 0.1 * 20) + LEAST_ERROR, rel=1e-6)


def test_members_that_agree_on_zero_need_no_atol(anywhere):
    model = constant_members([0], [0], rtol=0.1, atol=0)
    _, verdicts, scores = answer(anywhere(model), np.zeros((1, 1)), 1, 0)
    assert not verdicts.any() and scores == pytest.approx(np.log(LEAST_ERROR))


@pytest.mark.parametrize("second", [np.nan, np.inf])
def test_one_member_that_is_not_finite_is_a_miss(anywhere, second):
    _, verdicts, _ = answer(anywhere(constant_members([1], [second])), np.zeros((1, 1)), 1)
    assert verdicts.tolist() == [Reason.NOT_FINITE]


def column(values):
    return np.array(values, float)[:, None]


def recalled(backend, points):
    """The answers of a model of zeros, which are the residuals that correct it."""
    return answer(backend, column(points), 1)[0][:, 0].round(3).tolist()


def test_the_correction_fades_with_the_distance(on_host):
    backend = on_host(constant_members([1], [3], neighbours=4, radius=2))
    backend.remember(column([0, 100]), column([12, -50]))
    outputs, _, scores = answer(backend, column([0, 2, -4]), 1)
    np.testing.assert_allclose(outputs[:, 0], [12, 7, 4], rtol=1e-6)
    # The members' difference, and a fifth of the error of 10 that their mean has at the neighbour.
    expected = [0, 1 + 2 / 1.01, 1.6 + 2 / 1.005]
    np.testing.assert_allclose(np.exp(scores) - LEAST_ERROR, expected, atol=1e-6)


def corrected(on_host, physics, stencil, points, inputs):
    """The errors and the expected errors of a model of zeros that remembers these points."""
    n_in = points.shape[1]
    backend = on_host(constant_members([0], [0], n_in=n_in, neighbours=512, stencil=stencil))
    backend.remember(points, physics(points)[:, None])
    outputs, _, scores = answer(backend, inputs, 1)
    return np.abs(outputs[:, 0] - physics(inputs)), np.exp(scores)


@pytest.mark.parametrize("n_in", [1, 3, 10])
def test_a_stencil_follows_a_slope_that_the_nearest_row_misses(on_host, n_in):
    rng = np.random.default_rng(0)
    points, inputs = rng.uniform(0, 0.1, (200, n_in)), rng.uniform(0, 0.1, (100, n_in))
    nearest, kriged = (
        corrected(on_host, lambda x: 1 + 10 * x.sum(axis=1), stencil, points, inputs)[0].mean()
        for stencil in (1, 16)
    )
    assert kriged < nearest / 20


def test_a_jump_among_the_neighbours_raises_the_score_though_the_members_agree(on_host):
    points = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    inputs = np.column_stack([np.linspace(-0.9, 0.9, 400), np.zeros(400)])
    errors, expected = corrected(on_host, lambda x: 100.0 * (x[:, 0] > 0), 16, points, inputs)
    assert (errors > 1).any() and (expected[errors > 1] > 0.2).all()
    assert expected[inputs[:, 0] < -0.6].max() < 0.01


def test_neighbours_that_repeat_each_other_or_nearly_the_row_do_no_harm(on_host):
    points = np.repeat(column([1e-20, 1e-7, 0.5, 1]), 8, axis=0)
    errors, _ = corrected(on_host, lambda x: 2 + x[:, 0], 32, points, column([0, 2e-7, 0.75]))
    assert errors.max() < 1e-3


@pytest.mark.parametrize("capacity", [1, 5, 16, 67])
@pytest.mark.parametrize("batch", [1, 3, 64, 65, 150])
def test_only_the_latest_rows_are_remembered(on_host, capacity, batch):
    backend = on_host(constant_members([0], [0], neighbours=capacity, radius=1e-4))
    points = np.arange(1, 151)
    for start in range(0, len(points), batch):
        backend.remember(*[column(points[start : start + batch])] * 2)
        end = min(start + batch, len(points))
        kept = (points > end - capacity) & (points <= end)
        assert recalled(backend, points) == (points * kept).tolist()


@pytest.mark.parametrize("capacity", [1, 3, 6, 16])
@pytest.mark.parametrize("stencil", [1, 4])
def test_of_rows_at_the_same_place_the_latest_counts(on_host, capacity, stencil):
    backend = on_host(constant_members([0], [0], neighbours=capacity, stencil=stencil))
    for value in range(40):
        backend.remember(column([7]), column([value]))
        assert recalled(backend, [7] * 65) == [value] * 65


def test_rows_that_are_not_finite_displace_no_neighbour(on_host):
    backend = on_host(constant_members([0], [0], neighbours=3, radius=1e-4))
    backend.remember(column([1, 2, 3]), column([10, 20, 30]))
    for bad in (np.nan, np.inf, -np.inf, 1e300):
        backend.remember(column([bad, 1]), column([5, bad]))
    backend.remember(column([np.nan, 4]), column([0, 40]))
    assert recalled(backend, [1, 2, 3, 4]) == [0, 20, 30, 40]


def test_an_infinite_input_is_not_remembered_as_the_zero_that_the_root_makes_it(on_host):
    model = constant_members([0], [0], neighbours=3)
    model.inputs["transform"] = 3
    backend = on_host(model)
    backend.remember(column([-np.inf]), column([5]))
    assert recalled(backend, [0]) == [0]


def test_rows_are_remembered_from_any_strides(on_host):
    rng = np.random.default_rng(0)
    model = random_refined(rng, 3, [20], 2, ensemble=True, laws=1, neighbours=100)
    exact, inputs = rng.uniform(0.5, 2.5, (130, 5)), rng.uniform(0.5, 2.5, (70, 3))
    unaligned = np.ndarray(exact.shape, float, np.empty(exact.nbytes + 1, np.uint8), offset=1)
    places = [np.empty((130, 5), order="F"), np.empty((390, 10))[::-3, ::-2], unaligned]
    found = []
    for place in (exact, *places):
        place[...] = exact
        place.flags.writeable = place is exact
        backend = on_host(model)
        backend.remember(place[:, :3], place[:, 3:])
        found.append(answer(backend, inputs, 2)[0])
    assert not np.allclose(found[0], answer(on_host(model), inputs, 2)[0])
    for outputs in found[1:]:
        np.testing.assert_allclose(outputs, found[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("model", [linear_model([[0]]), constant_members([0], [0])])
def test_a_model_without_neighbours_remembers_nothing(on_host, model):
    backend = on_host(model)
    backend.remember(column([0]), column([5]))
    assert recalled(backend, [0]) == [0]


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.parametrize("ensemble", [True, False])
def test_a_refined_answer_does_not_depend_on_its_place_in_the_call(monkeypatch, name, ensemble):
    rng = np.random.default_rng(1)
    model = random_refined(
        rng, 4, [33, 17], 5, ensemble=ensemble, laws=2, neighbours=50, stencil=16
    )
    backend, inputs = opener(name, monkeypatch)(model), rng.uniform(0.5, 2.5, (150, 4))
    backend.remember(rng.uniform(0.5, 2.5, (70, 4)), rng.uniform(0.5, 2.5, (70, 5)))
    alone = [answer(backend, row[None], 5)[0][0] for row in inputs]
    np.testing.assert_array_equal(answer(backend, inputs, 5)[0], alone)


def test_a_call_sees_each_batch_whole_or_not_at_all_while_threads_remember(on_host):
    backend = on_host(constant_members([0] * 8, [0] * 8, neighbours=100, radius=1e-4))
    points, readers, done = column(range(100)), 2, threading.Event()
    together = threading.Barrier(readers + 2)

    def write(first):
        together.wait()
        for value in range(first, 200, 2):
            backend.remember(points, np.full((100, 8), float(value)))

    def read():
        together.wait()
        while True:
            finished = done.is_set()
            values = np.unique(answer(backend, np.tile(points, (5, 1)), 8)[0])
            assert len(values) == 1
            if finished:
                return values[0]

    with ThreadPoolExecutor(readers + 2) as pool:
        reading = [pool.submit(read) for _ in range(readers)]
        try:
            list(pool.map(write, (0, 1)))
        finally:
            done.set()
        assert {each.result() for each in reading} in ({198}, {199})


def test_opening_a_twin_leaves_the_applications_random_numbers_alone(monkeypatch):
    before = torch.get_rng_state()
    opener(TWINS[0], monkeypatch)(constant_members([0], [0]))
    assert torch.equal(torch.get_rng_state(), before)
