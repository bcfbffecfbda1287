import numpy as np
import pytest
import torch
from torch import nn

import ams
from ams.model.backend import KERNELS


def never(ins, inouts, outs):
    raise AssertionError("the physics was called")


def answers(network, inputs, dtype=np.float64):
    ams.export_mlp(network, "mlp.safetensors")
    outputs = np.empty((len(inputs), 2), dtype)
    with ams.Executor("d", model="mlp.safetensors", threshold=1e30) as executor:
        executor.execute(never, ins=[inputs.astype(dtype)], outs=[outputs])
    return outputs


def expected(network, inputs):
    return network.double().eval()(torch.tensor(inputs)).detach().numpy()[:, :2]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "activation",
    [
        nn.ReLU(),
        nn.LeakyReLU(0.2),
        nn.SiLU(),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.Softplus(2),
        nn.ELU(0.7),
    ],
    ids=str,
)
def test_an_exported_network_gives_torchs_answers(monkeypatch, kernel, activation):
    monkeypatch.setenv("AMS_KERNEL", kernel)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 37), activation, nn.Linear(37, 3))
    inputs = np.random.default_rng(0).normal(size=(300, 3)) * np.logspace(-3, 2, 300)[:, None]
    np.testing.assert_allclose(answers(network, inputs), expected(network, inputs), 1e-5, 2e-5)


@pytest.mark.parametrize("model_dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("caller_dtype", [np.float32, np.float64])
def test_every_pair_of_dtypes_and_unusual_nesting(model_dtype, caller_dtype):
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(3, 8, bias=False), nn.Dropout(0.5), nn.ReLU(), nn.Tanh())
    network = nn.Sequential(nn.Tanh(), inner, nn.Identity(), nn.Linear(8, 3), nn.Sigmoid())
    inputs = np.random.default_rng(0).normal(size=(20, 3))
    found = answers(network.to(model_dtype), inputs, caller_dtype)
    np.testing.assert_allclose(found, expected(network, inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "problem"),
    [
        ([nn.Linear(2, 4), nn.LayerNorm(4), nn.Linear(4, 2)], "cannot export LayerNorm"),
        ([nn.Linear(2, 1)], "outputs and then a score"),
        ([nn.ReLU()], "no Linear layer"),
        ([nn.Linear(2, 4), nn.Linear(5, 2)], r"layer 1 has weights of shape \(2, 5\), but gets 4"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, layers, problem):
    with pytest.raises(ams.AMSError, match=problem):
        ams.export_mlp(nn.Sequential(*layers), tmp_path / "mlp")
    assert not list(tmp_path.iterdir())


class Skip(nn.Sequential):
    def __init__(self, *layers, gain=1.0):
        super().__init__(*layers)
        self.gain = gain

    def forward(self, x):
        return super().forward(x) + self.gain * x


class ScaledTanh(nn.Tanh):
    def forward(self, x):
        return 1.7 * super().forward(x)


def hooked(module, hook):
    module.register_forward_hook(lambda _, __, result: hook(result))
    return module


@pytest.mark.parametrize(
    ("middle", "problem"),
    [
        (lambda: Skip(nn.Linear(8, 8), nn.Tanh()), "in the module but .* in the file"),
        (lambda: Skip(nn.Linear(8, 8), nn.Tanh(), gain=1e-3), "in the module but"),
        (ScaledTanh, "in the module but"),
        (lambda: hooked(nn.ReLU(), lambda x: x.clamp(max=50)), "in the module but"),
        (lambda: hooked(nn.ReLU(), lambda x: x[:1]), r"the module gives the shape \(1, 3\)"),
        (lambda: hooked(nn.ReLU(), lambda x: x[:, :4]), "the module fails on sample rows"),
    ],
)
def test_a_module_that_does_more_than_its_layers_is_refused(tmp_path, middle, problem):
    torch.manual_seed(0)
    with pytest.raises(ams.AMSError, match=problem):
        ams.export_mlp(nn.Sequential(nn.Linear(3, 8), middle(), nn.Linear(8, 3)), tmp_path / "mlp")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scale", [1e-8, 1e-3, 1e5])
@pytest.mark.parametrize("activation", [nn.Tanh, nn.SiLU, nn.Sigmoid, nn.GELU, nn.Softplus])
def test_rounding_is_no_difference(scale, activation):
    """The first and last layers hold the scaling of physical values, as users fold it in."""
    torch.manual_seed(0)
    hidden = [x for _ in range(4) for x in (nn.Linear(64, 64), activation())]
    network = nn.Sequential(nn.Linear(3, 64), activation(), *hidden, nn.Linear(64, 3))
    with torch.no_grad():
        network[0].weight /= scale
        network[-1].weight *= scale
        network[-1].bias *= scale
    inputs = np.random.default_rng(0).normal(size=(20, 3)) * scale
    found = answers(network, inputs)
    np.testing.assert_allclose(found, expected(network, inputs), atol=1e-5 * scale)


def test_the_module_is_left_as_it_was():
    network = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Tanh().eval(), nn.Linear(8, 3))
    ams.export_mlp(network.half(), "mlp.safetensors")
    assert [layer.training for layer in network] == [True, True, False, True]
    assert network[0].weight.dtype == torch.float16
