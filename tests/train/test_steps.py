"""The native steps against their NumPy twin, and the twin against autograd."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ams.errors import InputError
from ams.model.backend import KERNELS
from ams_train.soap import optimize, random_layers, worst_errors
from ams_train.steps import Loss, NativeOptimizer, Variables, advance
from ams_train.torch_steps import TorchOptimizer

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def start(seed, widths, quantile):
    """Variables in the middle of a descent, and what a few steps need."""
    rng, variables = np.random.default_rng(seed), Variables(widths)
    for name in ("weights", "first", "second", "factors", "bases"):
        for part in variables.parts[name]:
            values = rng.normal(0, len(part) ** -0.5, part.shape)
            part[:] = np.linalg.qr(values)[0] if name == "bases" else values
    variables.flat["second"][:] = 10 * np.abs(variables.flat["second"]) + 1
    table = rng.normal(size=(90, widths[0] + widths[-1] * (1 if quantile else 2)))
    return variables, table.astype(np.float32), rng.integers(90, size=(3, 37))


@pytest.mark.parametrize("kernel", KERNELS[:-1])
@given(
    seed=st.integers(0, 2**32),
    widths=st.lists(st.integers(1, 100), min_size=2, max_size=5),
    quantile=st.sampled_from([0, 0.9]),
)
def test_native_steps_match_their_twin(monkeypatch, kernel, seed, widths, quantile):
    results = []
    for name in (kernel, "numpy"):
        monkeypatch.setenv("AMS_KERNEL", name)
        variables, table, order = start(seed, widths, quantile)
        rates = np.full(3, 1e-3, np.float32)
        worst = advance(variables, table, order, rates, 4, Loss(0.8, quantile))
        results.append([worst, *(variables.flat[x] for x in ("weights", "first", "factors"))])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("quantile", [0, 0.9])
def test_torch_takes_the_same_steps(device, quantile):
    results = []
    for make in (NativeOptimizer, partial(TorchOptimizer, device=device)):
        variables, table, order = start(0, [5, 40, 33, 3], quantile)
        optimizer = make(variables, table)
        worst = optimizer.advance(order, np.full(3, 1e-3, np.float32), 4, Loss(0.8, quantile))
        optimizer.synchronize()
        results.append([worst, *(variables.flat[x] for x in ("weights", "first", "factors"))])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_job_that_asks_for_a_gpu_and_has_none_says_so():
    with pytest.raises(InputError, match="gpus_per_task above 0, but torch finds no GPU"):
        TorchOptimizer(*start(0, [3, 4, 1], 0)[:2], "cuda")


def test_the_gradient_is_that_of_the_robust_loss():
    variables, table, order = start(0, [3, 9, 8, 2], 0)
    weights = [torch.tensor(part, requires_grad=True) for part in variables.parts["weights"]]
    x, targets, scales = torch.tensor(table[order[0]]).split([3, 2, 2], dim=1)
    for i, matrix in enumerate(weights):
        x = (torch.nn.functional.silu(x) if i else x) @ matrix[:-1] + matrix[-1]
    (2 * (1 + ((x - targets) * scales) ** 2) ** 0.25).sum().backward()
    advance(variables, table, order[:1], np.zeros(1, np.float32), 0, Loss())
    for ours, theirs in zip(variables.parts["gradients"], weights, strict=True):
        np.testing.assert_allclose(ours, theirs.grad, atol=1e-4)


@pytest.mark.parametrize("engine", [*KERNELS, *DEVICES])
def test_a_descent_reaches_a_tolerance_of_a_hundredth(monkeypatch, engine):
    device = engine if engine in DEVICES else None
    if not device:
        monkeypatch.setenv("AMS_KERNEL", engine)
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1000, 2))
    table = np.column_stack([x, np.sin(2 * x.sum(1)), np.full(1000, 100)]).astype(np.float32)
    layers = optimize(random_layers([2, 16, 16, 1], rng), table, 600, 0.02, rng, device=device)
    assert np.mean(worst_errors(layers, table) < 1) > 0.95


def test_the_native_steps_check_their_buffers():
    variables, table, order = start(0, [3, 4, 1], 0)
    rates = np.zeros(3, np.float32)
    with pytest.raises(ValueError, match="names a row that is not there"):
        advance(variables, table[:5], order, rates, 0, Loss())
    variables.widths = [3, 40, 1]
    with pytest.raises(ValueError, match="does not fit the widths"):
        advance(variables, table, order, rates, 0, Loss())
