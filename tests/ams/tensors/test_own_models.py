"""Users' torch models. They add 100 to the truth, which shows who answered a row."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ams
from ams.data.schema import Schema
from ams.transport.messages import Publication
from devices import anywhere  # noqa: F401
from support import Recorder, linear_model, publish

X = np.array([[0.9, 1], [0.25, 2], [0.5, 3], [0.125, np.nan], [0.375, 4]])
WANTED = [1.9, 102.25, 3.5, np.nan, 104.375]


class Marked(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.linear, self.dropout = nn.Linear(2, 1, dtype=dtype), nn.Dropout()
        nn.init.ones_(self.linear.weight)
        nn.init.constant_(self.linear.bias, 100)

    def forward(self, x):
        return self.dropout(self.linear(x)), x[:, :1]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def scripted(module, freeze=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = torch.jit.script(module.eval())
        (torch.jit.freeze(module) if freeze else module).save("model.pt")
    return "model.pt"


def exported(module, rows=None):
    example = torch.ones(3, 2, dtype=module.linear.weight.dtype)
    return torch.export.export(module.eval(), (example,), dynamic_shapes=rows and ({0: rows},))


def saved(program):
    torch.export.save(program, "model.pt2")
    return Path("model.pt2").rename("my model")


FORMS = {
    "live": lambda module: module,
    "script": scripted,
    "frozen script": lambda module: scripted(module, freeze=True),
    "program": exported,
    "unlifted": lambda module: exported(module, torch.export.Dim("rows")).module(),
    "fixed rows": lambda module: saved(exported(module)),
    "any rows": lambda module: saved(exported(module, torch.export.Dim("rows"))),
    "bounded rows": lambda module: saved(exported(module, torch.export.Dim("rows", min=3, max=4))),
}


def answer(executor, x=X):
    y = np.empty(len(x), x.dtype)
    executor.execute(Recorder(lambda x: x.sum(1)), [x], outs=[y])
    return y


def own(model, threshold=0.5, **options):
    return ams.Executor("d", model=model, threshold=threshold, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_and_pair_of_dtypes(form, dtype):
    model = FORMS[form](Marked(dtype))
    for ours in (np.float32, np.float64):
        executor = own(model)
        np.testing.assert_allclose(answer(executor, X.astype(ours)), WANTED, rtol=1e-6)
        assert answer(executor, X[1:2].astype(ours)).tolist() == [102.25]
        stats = executor.stats()
        assert (stats.surrogate_rows, stats.uncertain, stats.not_finite) == (3, 2, 1)


@pytest.mark.parametrize("form", ["live", "script", "any rows"])
def test_on_tensors(form, anywhere):  # noqa: F811
    x, y = torch.tensor(X, device=anywhere), torch.empty(5, device=anywhere)
    executor = own(FORMS[form](Marked()))
    executor.execute(lambda ins, _, outs: outs[0].copy_(ins[0].sum(1)), [x], outs=[y])
    np.testing.assert_allclose(y.cpu(), WANTED, rtol=1e-6)


@pytest.mark.parametrize(
    "doubt",
    [lambda x: x[:, 0], lambda x: torch.stack([x[:, 0] - 1, x[:, 0], 0 * x[:, 0]], 1)],
)
def test_the_largest_uncertainty_counts(doubt):
    executor = own(Function(lambda x: ((x.sum(1) + 100).squeeze(), doubt(x).squeeze())))
    np.testing.assert_allclose(answer(executor), WANTED)
    assert answer(executor, X[1:2]).tolist() == [102.25]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_never_accepted(bad):
    def forward(x):
        doubt = torch.stack([0 * x[:, 0], torch.where(x[:, 0] == 1, bad, 0)], 1)
        return torch.where(x[:, 0] == 2, bad, 100.0), doubt[:, 1:] if bad < 0 else doubt

    x = np.array([[0.0], [1], [2], [bad]])
    np.testing.assert_array_equal(answer(own(Function(forward), 1e300), x), [100, 1, 2, bad])


def test_an_input_too_large_for_the_models_dtype_is_a_miss():
    model = Function(lambda x: (x[:, 0].tanh(), x[:, 1]))
    model.register_buffer("single", torch.ones(1))
    assert answer(own(model), np.array([[1e30, 0], [1e300, 0]])).tolist() == [1, 1e300]


def test_the_threshold_is_strict_in_the_models_precision():
    x = np.array([[0.1, 0], [0.0999, 0]])
    assert (answer(own(Marked(), np.float64(0.1)), x) > 50).tolist() == [False, True]


def test_more_rows_than_one_pass_takes_and_a_model_that_overwrites_its_input():
    x = np.random.default_rng(0).random((20_000, 2))
    before = x.copy()
    y = answer(own(Function(lambda x: (x.add_(50).sum(1), x[:, 0] - 50))), x)
    np.testing.assert_allclose(y, before.sum(1) + 100 * (before[:, 0] < 0.5))


def test_it_is_warm_before_it_answers_and_runs_on_one_thread_unless_asked(monkeypatch, request):
    seen, theirs = [], torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(theirs))
    torch.set_num_threads(3)

    def forward(x):
        seen.append((len(x), torch.get_num_threads(), torch.is_grad_enabled()))
        return x[:, 0], x[:, 0]

    executor = own(Function(forward))
    answer(executor)
    assert len(seen) > 3 and len({rows for rows, *_ in seen[:-1]}) > 1
    assert {rest[1:] for rest in seen} == {(1, False)} and torch.get_num_threads() == 3
    seen.clear()
    answer(executor)
    assert seen == [(5, 1, False)]
    monkeypatch.setenv("AMS_TORCH_THREADS", "2")
    answer(own(Function(forward)))
    assert seen[-1][1] == 2
    monkeypatch.setenv("AMS_TORCH_THREADS", "all")
    with pytest.raises(ams.AMSError, match="AMS_TORCH_THREADS must be a number"):
        own(Marked())


def test_a_model_that_raises_costs_speed_only(caplog):
    executor = own(nn.Linear(7, 1))
    np.testing.assert_array_equal(answer(executor), X.sum(1))
    assert "the model fails on rows of 2 columns" in caplog.text and executor.stats().no_model == 5

    executor = own(Function(lambda x: (x[:, 0] + 100 / (len(x) - 2), 0 * x[:, 0])))
    assert answer(executor, X[:2]).tolist() == [1.9, 2.25] and "division by zero" in caplog.text
    assert answer(executor, X[:3]).tolist() == [100.9, 100.25, 100.5]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: nn.Linear(2, 1), "two tensors, (prediction, uncertainty), but returned Tensor"),
        (lambda: Function(lambda x: (x, x)), "predicts 2 columns, but the outputs have 1"),
        (lambda: Function(lambda x: (x[:, 0], x.sum())), "its uncertainty has shape () for 64"),
        (lambda: torch.export.export(nn.Linear(3, 1), (torch.ones(2, 3),)), "takes 3 columns"),
        (lambda: torch.export.export(nn.Linear(3, 1), (torch.ones(3),)), "[rows, columns]"),
        (lambda: print, "model must be a path or a torch module"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(make, problem):
    with pytest.raises(ams.AMSError, match=re.escape(problem)):
        answer(own(make()))


def test_it_needs_a_threshold():
    with pytest.raises(ams.AMSError, match="Marked is not calibrated, so give a threshold"):
        ams.Executor("d", rtol=1e-3, model=Marked())


def test_with_a_tolerance_it_is_audited_and_withdrawn():
    executor, x = own(Marked(), rtol=1e-3), np.full((500, 2), 0.25)
    assert answer(executor, x).tolist() == [0.5] * 500 and executor.stats().withdrawn == [0]


def test_a_calibrated_model_replaces_it(store_writer):
    publish(store_writer, linear_model([[1, 1]]))
    with own(Marked(), rtol=1e-3) as executor:
        answer(executor)
    assert executor.stats().models == [1]


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("fault", ["cut", "flipped", "pickle"])
def test_an_unusable_file_is_logged_and_a_pickle_is_not_run(fault, caplog):
    path = Path(scripted(Marked()))
    data = path.read_bytes()
    if fault == "pickle":
        torch.save(Planted(), path)
    else:
        flipped = data.replace(np.float32(100).tobytes(), np.float32(101).tobytes())
        path.write_bytes(data[:500] if fault == "cut" else flipped)
    np.testing.assert_array_equal(answer(own(path)), X.sum(1))
    assert f"cannot load the model {path.absolute()}" in caplog.text and not Path("ran").exists()


def test_a_published_torch_file_is_never_loaded(store_writer, caplog, monkeypatch):
    data = Path(scripted(Marked())).read_bytes()
    store_writer.directory.publish(Publication(1, "d", Schema.of_columns(2, 1), 1, data))
    monkeypatch.setattr(torch.jit, "load", lambda *_: pytest.fail("it was loaded"))
    with ams.Executor("d", threshold=0.5) as executor:
        np.testing.assert_array_equal(answer(executor), X.sum(1))
    assert "not a native model file" in caplog.text


def test_with_the_decorator():
    function = ams.surrogate("d", model=Marked(), threshold=0.5)(lambda x: x.sum(1))
    function(X)
    np.testing.assert_allclose(function(X), WANTED, rtol=1e-6)
