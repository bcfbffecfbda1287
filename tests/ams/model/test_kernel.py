"""One contract for every back end, and the native kernel against its NumPy twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ams
from ams.data.rows import Reason
from ams.model import backend as backends
from ams.model.backend import KERNELS, evaluate, open_backend
from ams.model.network import Transform
from ams.model.reference import ReferenceBackend
from models import TWINS, opener, predict, random_model
from support import linear_model


def choose(name, monkeypatch):
    monkeypatch.setattr(backends, "open_backend", opener(name, monkeypatch))


@pytest.fixture(params=[*KERNELS, *TWINS])
def kernel(request, monkeypatch):
    choose(request.param, monkeypatch)


def test_the_native_kernel_is_built():
    assert "portable" in KERNELS


@pytest.mark.parametrize("name", [*KERNELS[:-1], *TWINS])
@given(
    seed=st.integers(0, 2**32),
    n_in=st.integers(1, 9),
    hidden=st.lists(st.integers(1, 70), max_size=3),
    n_out=st.integers(1, 9),
    gated=st.booleans(),
    rows=st.sampled_from([0, 1, 2, 15, 17, 63, 64, 65, 200]),
    dtypes=st.tuples(*[st.sampled_from([np.float32, np.float64])] * 2),
)
def test_kernel_matches_its_twin(monkeypatch, name, seed, n_in, hidden, n_out, gated, rows, dtypes):
    choose(name, monkeypatch)
    rng = np.random.default_rng(seed)
    model = random_model(rng, n_in, hidden, n_out, gated)
    inputs = rng.uniform(0.2, 3, (rows, n_in)).astype(dtypes[0])
    spoilt = rng.random(inputs.shape) < 0.02
    inputs[spoilt] = rng.choice([np.nan, np.inf, -np.inf, -1.0], spoilt.sum())
    ours, theirs = np.zeros((2, rows, n_out), dtypes[1])

    verdicts, scores = predict(backends.open_backend(model), [inputs], [ours], 0.2)
    wanted, wanted_scores = predict(ReferenceBackend(model), [inputs], [theirs], 0.2)

    clear = ~(np.abs(wanted_scores - 0.2) < 1e-4)
    np.testing.assert_array_equal(verdicts[clear], wanted[clear])
    finite = np.isin(wanted, [Reason.ACCEPTED, Reason.UNCERTAIN])
    np.testing.assert_allclose(scores[finite], wanted_scores[finite], rtol=2e-5, atol=2e-5)
    np.testing.assert_allclose(ours[finite], theirs[finite], rtol=2e-5, atol=2e-5)


def test_any_strides_give_the_same_answers(kernel):
    rng = np.random.default_rng(0)
    backend = backends.open_backend(random_model(rng, 3, [20, 20], 2, gated=True))
    inputs, wanted = rng.uniform(0.5, 2.5, (101, 3)), np.empty((101, 2))
    predict(backend, [inputs], [wanted], np.inf)

    def unaligned(shape):
        return np.ndarray(shape, float, np.empty(8 * np.prod(shape) + 1, np.uint8), offset=1)

    makers = [
        lambda shape: np.empty(shape, order="F"),
        lambda shape: np.empty(shape)[::-1, ::-1],
        lambda shape: np.empty((3 * shape[0], 2 * shape[1]))[::3, 1::2],
        unaligned,
    ]
    for make in makers:
        x, y = make((101, 3)), make((101, 2))
        x[...] = inputs
        predict(backend, [x[:, 0], x[:, 1:]], [y[:, :1], y[:, 1]], np.inf)
        np.testing.assert_array_equal(y, wanted)


@pytest.mark.parametrize("name", KERNELS[:-1])
def test_an_answer_does_not_depend_on_its_place_in_the_call(monkeypatch, name):
    monkeypatch.setenv("AMS_KERNEL", name)
    rng = np.random.default_rng(1)
    model, inputs = random_model(rng, 4, [33, 17], 3, gated=True), rng.uniform(0.5, 2.5, (150, 4))
    alone = [evaluate(model, row[None]).predictions[0] for row in inputs]
    np.testing.assert_array_equal(evaluate(model, inputs).predictions, alone)


def test_verdicts(kernel):
    model = linear_model([[0, 1e30]])
    model.inputs["high"][1] = 1e20
    rows = [[0.49, 1], [0.5, 1], [0, 1e21], [np.nan, 1], [0, -np.inf], [0, 1e10], [-1e300, 1]]
    assert evaluate(model, np.array(rows), 0.5).verdicts.tolist() == [
        Reason.ACCEPTED,
        Reason.UNCERTAIN,
        Reason.NOVEL,
        *[Reason.NOT_FINITE] * 4,
    ]


def test_an_answer_too_large_for_a_float32_field_is_a_miss(kernel):
    model = linear_model([[0, 1]])
    model.outputs["scale"] = 1e38
    verdicts, _ = predict(
        backends.open_backend(model),
        [np.array([[0, 1.0], [0, 10]])],
        [np.empty(2, np.float32)],
        0.5,
    )
    assert verdicts.tolist() == [Reason.ACCEPTED, Reason.NOT_FINITE]


def test_a_narrow_range_about_a_large_mean_survives(kernel):
    model = linear_model([[0, 2]])
    model.inputs["shift"][1] = model.outputs["shift"][0] = 1e9
    offsets = np.linspace(0, 1, 50)
    answers = evaluate(model, np.column_stack([0 * offsets, 1e9 + offsets])).predictions[:, 0]
    np.testing.assert_allclose(answers - 1e9, 2 * offsets, atol=1e-6)


def test_whole_outputs_are_rounded(kernel):
    model = linear_model([[0, 1]])
    model.outputs["is_integer"] = 1
    assert evaluate(model, np.array([[0, 1.4], [0, -2.6]])).predictions.tolist() == [[1], [-3]]


def test_the_root_takes_a_negative_input_as_zero_and_keeps_the_sign_of_a_result(kernel):
    model = linear_model([[0, 1], [0, -1], [0, 0]])
    model.inputs["transform"][1] = model.outputs["transform"] = Transform.ROOT
    model.inputs["unit"][1] = model.outputs["unit"] = 16
    model.outputs["base"][2] = 1
    answers = evaluate(model, np.array([[0, 65.0], [0, 0], [0, -100]])).predictions
    assert answers.tolist() == [[65, -97, 65], [0, -32, 0], [0, -32, 0]]


@pytest.mark.parametrize(
    ("inputs", "outputs", "problem"),
    [
        (np.ones((4, 3)), np.ones(4), "too many columns"),
        (np.ones(4), np.ones(4), "too few columns"),
        (np.ones((4, 2)), np.ones(3), r"not \[rows\]"),
        (np.ones((4, 2), int), np.ones(4), "not of floats"),
    ],
)
def test_the_kernel_checks_its_buffers(inputs, outputs, problem):
    with pytest.raises(ValueError, match=problem):
        predict(open_backend(linear_model([[1, 1]])), [inputs], [outputs], 1.0)


def test_an_unknown_kernel_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("AMS_KERNEL", "abacus")
    with pytest.raises(ams.AMSError, match=r"'abacus'.*portable, numpy"):
        ams.Executor("d", rtol=1e-3)
