"""Bounds and conservation laws, on every back end."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ams.data.rows import Reason
from ams.model.backend import KERNELS
from ams.model.constraints import UNMET
from ams.model.network import MAX_LAWS, Constraints, Gate, Layer
from ams.model.reference import LEAST_ERROR, ReferenceBackend
from ams.tensors import torch_backend
from models import TWINS, answer, constant_members, opener, random_refined

FREE, POSITIVE = (-np.inf, np.inf), (0, np.inf)


@pytest.fixture(params=[*KERNELS, *TWINS])
def anywhere(request, monkeypatch):
    return opener(request.param, monkeypatch)


def constrained(predicted, bounds, laws=(), **tolerance):
    """It predicts the same for every row, from one input."""
    laws = np.array(laws, float).reshape(-1, len(predicted) + 2)
    model = constant_members(predicted, predicted, **tolerance)
    return replace(model, constraints=Constraints(np.array(bounds, float), laws))


def one_row(open_model, model, x=0.0):
    """Its outputs, its verdict, and its estimate of the error in tolerances."""
    outputs, verdicts, scores = answer(
        open_model(model), np.array([[x]]), model.schema.n_outputs, 5
    )
    return outputs[0].tolist(), verdicts[0], np.exp(float(scores[0])) - LEAST_ERROR


def test_bounds_clip_and_the_move_counts_as_error(anywhere):
    model = constrained([-1, 5, 1], [POSITIVE, (0, 2), (0, 2)], atol=2)
    assert one_row(anywhere, model) == ([0, 2, 1], Reason.ACCEPTED, pytest.approx(1.5))


def test_a_law_moves_each_output_by_the_square_of_its_tolerance(anywhere):
    model = constrained([1, 1], [FREE, FREE], [1, 1, -1, -3], atol=[1, 2])
    outputs, _, error = one_row(anywhere, model, x=4.0)
    assert outputs == pytest.approx([2, 5], rel=1e-14) and error == pytest.approx(2)


@pytest.mark.parametrize("first", [-1, 0.25])  # below its bound at once, or moved there by the law
def test_the_others_make_up_for_an_output_at_its_bound(anywhere, first):
    model = constrained([first, 3, 5], [POSITIVE] * 3, [1, 1, 1, 0, -4])
    outputs, verdict, _ = one_row(anywhere, model)
    assert outputs == pytest.approx([0, 1, 3], abs=1e-11) and outputs[0] >= 0
    assert verdict == Reason.ACCEPTED


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 4, 0, 3, 1]])
def test_dependent_laws_change_nothing(anywhere, order):
    laws = np.array([[1, 1, 0, 0.3, -1, 0], [0, 0.7, 1, 0, 0, -2]])
    more = np.vstack([laws, 0.1 * laws[0] - 3.3 * laws[1], laws[0], 0 * laws[0]])[order]
    wanted, found = (
        one_row(anywhere, constrained([1, 2, 3, 4], [FREE] * 4, each, rtol=0.3), x=3.0)
        for each in (laws, more)
    )
    assert found[0] == pytest.approx(wanted[0], rel=1e-12)
    assert found[1:] == (Reason.ACCEPTED, pytest.approx(wanted[2]))


@pytest.mark.parametrize(
    "laws",
    [
        [[1, 1, 0, 1]],  # amounts that add up to -1
        [[1, 1, 0, -2], [1, 1, 0, -2.001]],
        [[0, 0, 1, -1]],  # the input itself breaks it
    ],
)
def test_a_row_whose_laws_cannot_be_met_is_a_miss(anywhere, laws):
    outputs, verdict, error = one_row(anywhere, constrained([1, 1], [POSITIVE] * 2, laws))
    assert (verdict, error) == (Reason.UNCERTAIN, pytest.approx(UNMET, rel=1e-5))
    assert min(outputs) >= 0


@pytest.mark.parametrize("predicted", [-np.inf, np.inf, np.nan])
def test_a_bound_does_not_hide_an_answer_that_is_not_finite(anywhere, predicted):
    model = constrained([predicted], [(0, 1)], rtol=0.1)
    assert one_row(anywhere, model)[1] == Reason.NOT_FINITE


@pytest.mark.parametrize(("error_estimator", "wanted"), [(-3, 2), (1.5, np.exp(1.5))])
def test_a_gate_scores_the_larger_of_its_estimate_and_the_move(anywhere, error_estimator, wanted):
    zeros = np.zeros((1, 1), np.float32)
    gate = Gate((Layer(zeros, np.float32([error_estimator])),), Layer(zeros, zeros[0]), 1, 0)
    model = replace(constrained([-2], [POSITIVE]), ensemble=None, gate=gate)
    assert one_row(anywhere, model) == ([0], Reason.ACCEPTED, pytest.approx(wanted, rel=1e-4))


def mixture(rng, rows, species=30, elements=5):
    """Amounts over twelve decades, and a model that changes each by about its tolerance."""
    composition = rng.integers(0, 4, (elements, species)) * rng.uniform(0.5, 2, species)
    noise = rng.normal(0, 1e-3, (2, species))
    model = constant_members(*noise, rtol=1e-3, atol=1e-9, n_in=species)
    model.outputs["transform"], model.outputs["unit"] = 3, 1e-9
    model.outputs["base"], model.outputs["scale"] = np.arange(species), 0.1
    # The last law is the sum of the others, as mass is of the elements.
    of_outputs = np.vstack([composition, composition.sum(axis=0)])
    laws = np.column_stack([of_outputs, -of_outputs, np.zeros(elements + 1)])
    amounts = 10 ** rng.uniform(-12, 0, (rows, species)) * (rng.random((rows, species)) < 0.8)
    constraints = Constraints(np.tile(POSITIVE, (species, 1)), laws)
    return replace(model, constraints=constraints), of_outputs, amounts


@pytest.mark.parametrize("seed", range(3))
def test_elements_are_conserved_to_rounding_and_no_amount_is_negative(anywhere, seed):
    model, elements, before = mixture(np.random.default_rng(seed), 1000)
    free = answer(anywhere(replace(model, constraints=None)), before, 30)[0]
    assert (free < 0).any() and np.median(abs(free @ elements.T / (before @ elements.T) - 1)) > 1e-5

    after, verdicts, _ = answer(anywhere(model), before, 30, np.log(UNMET))
    met = verdicts == Reason.ACCEPTED
    assert met.mean() > 0.99 and after.min() >= 0
    np.testing.assert_allclose(after[met] @ elements.T, before[met] @ elements.T, 2e-12, 1e-13)
    wanted = answer(ReferenceBackend(model), before, 30)[0]
    assert (abs(after - wanted) < 1e-3 * model.tolerance.allowed(wanted))[met].all()


def test_the_most_laws_that_a_model_may_have_are_met(anywhere):
    rng = np.random.default_rng(0)
    model = random_refined(rng, 3, [8], 40, ensemble=True, laws=MAX_LAWS)
    inputs = rng.uniform(0.5, 2.5, (70, 3))
    outputs, _, scores = answer(anywhere(model), inputs, 40)
    met = scores < np.log(UNMET)
    left = np.column_stack([outputs, inputs, np.ones(70)]) @ model.constraints.laws.T
    assert met.sum() > 60 and abs(left[met]).max() < 1e-9


def test_a_device_without_float64_keeps_the_laws_to_its_own_rounding(monkeypatch):
    monkeypatch.setattr(torch_backend, "widest", lambda device: torch.float32)
    model, elements, before = mixture(np.random.default_rng(0), 300)
    after, verdicts, _ = answer(opener(TWINS[0], monkeypatch)(model), before, 30, np.log(UNMET))
    met = verdicts == Reason.ACCEPTED
    assert met.mean() > 0.9 and after.min() >= 0
    np.testing.assert_allclose(after[met] @ elements.T, before[met] @ elements.T, 1e-5, 1e-13)
