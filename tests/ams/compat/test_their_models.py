"""The three contracts for TorchScript, the policies for uncertainty, and the export."""

import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor

import ams
from ams.data.schema import Schema
from ams.model.backend import evaluate
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Activation, Gate, Layer, Model
from ams.rabbit.address import Address
from ams_deploy.broker.setup import free_ports
from llnl import credentials, in_process, jit, write_json
from servers import lacking
from support import Recorder, linear_model, publish, wait_for

NAN = float("nan")


class Bare(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.ones_like(x[:, :1])


class Spread(torch.nn.Module):
    """Its uncertainties are the roots of its inputs."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ones_like(x[:, :1]), x.sqrt()


class Info(torch.nn.Module):
    """Predicts the size of the values that it gets."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.unused = kind, torch.nn.Linear(1, 1)

    @torch.jit.export
    def get_ams_info(self) -> dict[str, str]:
        return {"ams_type": self.kind, "ams_device": "cpu"}

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(x[:, :1], x.element_size()), x[:, :1]


class Typed(torch.nn.Module):
    @torch.jit.export
    def get_ams_dtype(self) -> torch.dtype:
        return torch.float32

    def forward(self, x: Tensor) -> Tensor:
        return torch.full_like(x[:, :1], x.element_size())


@pytest.fixture
def answers(monkeypatch):
    """What a model answers for each row, or 0 where the physics did."""

    def run(module, rows, threshold, dtype=np.float64, **keys):
        if not isinstance(module, str):
            jit("save", jit("script", module), module := "model.pt")
        model = {"model_path": module, "threshold": threshold, **keys}
        objects = {"ml_models": {"m": model}, "domain_models": {"d": "m"}}
        monkeypatch.setenv("AMS_OBJECTS", write_json("objects.json", objects))
        x, y = np.array(rows, dtype), np.empty(len(rows), dtype)
        ams.AMSInit()
        try:
            executor = ams.AMSCreateExecutor(ams.AMSQueryModel("d"))
            ams.AMSExecute(executor, Recorder(lambda x: 0), [x], [], [y])
        finally:
            ams.AMSFinalize()
        return y.tolist()

    return run


@pytest.mark.parametrize("caller", [np.float32, np.float64])
def test_a_model_gets_the_dtype_that_it_declares(answers, caller):
    rows = [[0.25], [0.5], [NAN]]
    assert answers(Info("float64"), rows, 0.5, caller) == [8, 0, 0]
    assert answers(Info("float32"), rows, 0.5, caller) == [4, 0, 0]
    assert answers(Typed(), rows, 0.5, caller) == [4, 4, 0]


@pytest.mark.parametrize(("rule", "wanted"), [("mean", [1, 1, 0, 0]), ("max", [1, 0, 0, 0])])
def test_delta_uq(answers, rule, wanted):
    rows = [[0, 0.16], [0, 0.64], [0.25, 0.25], [0, -1]]
    assert answers(Spread(), rows, 0.5, uq_type="deltaUQ", uq_aggregate=rule) == wanted


def test_random(answers, monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")
    rows = np.ones((4000, 1))
    runs = [answers(Bare(), rows, share, uq_type="random") for share in (0, 1, 0.3, 0.3)]
    assert np.mean(runs, axis=1) == pytest.approx([0, 1, 0.3, 0.3], abs=0.03)
    assert runs[2] == runs[3] and not any(runs[0]) and all(runs[1])


def test_faiss(answers):
    try:
        import faiss
    except ImportError:
        lacking("faiss-cpu")
    index = faiss.IndexFlatL2(2)
    index.add(np.array([[0, 0], [1, 0], [50, 0]], np.float32))
    faiss.write_index(index, "index")
    rows, keys = [[0.5, 0], [0, 0], [50, 0], [NAN, 0]], {"uq_type": "faiss", "faiss_path": "index"}
    assert answers(Bare(), rows, 0.6, uq_aggregate="mean", neighbours=2, **keys) == [1, 1, 0, 0]
    assert answers(Bare(), rows, 0.6, uq_aggregate="max", neighbours=2, **keys) == [1, 0, 0, 0]
    with pytest.raises(ams.AMSError, match=r"neighbours is 4, but .* has 3 points"):
        answers(Bare(), rows, 0.6, neighbours=4, **keys)
    with pytest.raises(ams.AMSError, match="has 2 columns, not 1"):
        answers(Bare(), [[1]], 0.6, neighbours=1, **keys)


def test_models_that_break_their_contract(answers, caplog):
    with pytest.raises(ams.AMSError, match="gives no uncertainty"):
        answers(Bare(), [[1]], 1)
    with pytest.raises(ams.AMSError, match="with deltaUQ it must return two tensors"):
        answers(Bare(), [[1]], 1, uq_type="deltaUQ")
    assert answers(Info("half"), [[0]], 1) == [0] and "is 'half', not float32" in caplog.text


def gated_model(random):
    """Every warp and activation, an increment, a whole number, and a narrow input."""

    def layer(width, before, *activation):
        weight = random.normal(size=(width, before)) / before**0.5
        return Layer(weight.astype("f4"), random.normal(size=width).astype("f4") / 4, *activation)

    ins = [(0, 1, 1e6, 1e-3, -np.inf, np.inf), (1, 2, 0, 1, 0.2, 5), (2, 3, 0, 1, -2, 2)]
    outs = [(0, 1, 1, 2, 0, 0), (1, 2, 0, 0.5, 1, 0), (2, 3, 0, 1, -1, 0), (0, 1, 0, 9, -1, 1)]
    body = [layer(8, 3), *(layer(8, 8, kind, 0.7) for kind in Activation), layer(4, 8)]
    gate = Gate((layer(5, 8, Activation.SILU), layer(1, 5)), layer(8, 8), np.inf, 0.3)
    tables = np.array(ins, INPUT_COLUMN), np.array(outs, OUTPUT_COLUMN)
    return Model(Schema.of_columns(3, 4), *tables, tuple(body), gate)


def test_an_export_answers_the_rows_that_the_native_model_does(store_writer):
    random = np.random.default_rng(1)
    x = random.normal(size=(500, 3)) * [1e-3, 1, 1] + [1e6, 2, 0]
    x[:2, 0] = NAN, np.inf
    model = gated_model(random)
    model = replace(model, threshold=float(np.nanmedian(evaluate(model, x).scores)))
    publish(store_writer, model)
    native = evaluate(model, x, model.threshold)
    accepted, clear = native.verdicts == 0, ~(abs(native.scores - model.threshold) < 1e-6)
    assert 100 < accepted.sum() < 400 and clear.sum() > 490

    for library, columns in (("2025", 1), ("2024", 4)):
        words = ["--domain", "d", "-o", "d.pt", "--library", library, "--threshold", 0.05]
        assert "use it with threshold 0.05" in in_process("store", "export", *words)
        module = jit("load", "d.pt")
        assert module.get_ams_info() == {"ams_type": "float64", "ams_device": "cpu"}
        assert (module.get_ams_dtype(), module.get_ams_device().type) == (7, "cpu")
        for cast in (module, module.float(), module.double()):  # as the 2024 library does
            values, doubts = (result.numpy() for result in cast(torch.tensor(x)))
            assert doubts.shape == (500, columns) and not np.isnan(doubts).any()
            np.testing.assert_array_equal((doubts.mean(axis=1) < 0.05)[clear], accepted[clear])
            np.testing.assert_allclose(values[accepted], native.predictions[accepted], 1e-4, 1e-5)
    assert module.float()(torch.zeros(0, 3))[0].dtype == torch.float32


def test_the_2024_library_reads_the_default_export_rightly(store_writer):
    """It takes N * n_out uncertainties from the tensor's address, and never asks for the shape."""
    publish(store_writer, linear_model([[2], [3], [4]]))
    in_process("store", "export", "--domain", "d", "-o", "d.pt")
    module, x = jit("load", "d.pt").double(), torch.linspace(0, 1, 50).double()[:, None]
    for _ in range(4):  # TorchScript optimises a graph after its first runs
        with torch.inference_mode():
            uncertainty = module(x)[1]
        as_read = uncertainty.as_strided((50, 3), (3, 1))
        assert uncertainty.shape == (50, 1) and torch.equal(as_read < 1, (x < 0.5).expand(50, 3))


def objects_of(config, updates=True, **keys):
    model = {"model_path": "first.pt", "threshold": 1, "uq_type": "deltaUQ"} | keys
    db = {"dbType": "rmq", "rmq_config": config, "update_surrogate": updates}
    return {"db": db, "ml_models": {"m": model}, "domain_models": {"d": "m"}}


def test_a_running_library_is_told_of_an_export(store_writer, broker, answers, tmp_path):
    publish(store_writer, linear_model([[2]], 100))
    exchange = uuid.uuid4().hex
    config = credentials(broker.address, exchange=exchange, routing_key="training")
    words = ["store", "export", "--domain", "d", "--update"]
    words += [write_json("sim.json", objects_of(config, threshold=0.05)), "-o"]
    assert "nobody listens" in in_process(*words, "d.pt", code=1)
    assert "at the colon" in in_process(*words, "d:1.pt", code=1)
    with broker.channel() as channel:
        channel.exchange_declare(exchange, "fanout", auto_delete=True)
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, exchange, "training")
        in_process(*words, "d.pt")
        body = wait_for(lambda: channel.basic_get(queue, auto_ack=True)[2])
    assert body.decode() == f"UPDATE:{tmp_path / 'd.pt'}"
    assert answers("d.pt", [[0.25], [0.75]], 0.05, uq_type="deltaUQ") == [100.5, 0]

    words = ["store", "export", "--domain", "d", "-o", "d.pt", "--update"]
    with broker.channel() as channel:
        channel.exchange_declare(f"{exchange}.lasting", "fanout")
    config["rabbitmq-exchange"] += ".lasting"
    assert "has no threshold" in in_process(*words, write_json("login.json", config))
    words += [write_json("sim.json", {"db": {"rmq_config": config}}), "--threshold", 7]
    assert "use it with threshold 7" in in_process(*words)


@pytest.mark.parametrize(
    ("model", "changes", "words", "problem"),
    [
        ({"model_path": ""}, {}, [], "names no model for 'd' in ml_models.m.model_path"),
        ({"model_path": None}, {}, ["--threshold", 1], "names no model for 'd'"),
        ({}, {"domain_models": None}, [], "names no model for 'd'; if the program registers"),
        ({}, {"domain_models": {"d": "m", "e": "m"}}, [], "an update names no domain"),
        ({"uq_type": "random"}, {}, [], "an export needs 'deltaUQ'"),
        ({"threshold": 0.5}, {}, ["--threshold", 2], "is 0.5, but --threshold is 2"),
        ({"threshold": 0}, {}, [], "the threshold must be from"),
        ({"updates": False}, {}, [], "update_surrogate is false"),
    ],
)
def test_an_update_that_would_be_ignored_or_misused_is_refused(
    store_writer, model, changes, words, problem
):
    publish(store_writer, linear_model([[2]]))
    config = credentials(Address("127.0.0.1", free_ports(1)[0], "u", "p", "v"), exchange="models")
    path = write_json("sim.json", objects_of(config, **model) | changes)
    words = ["store", "export", "--domain", "d", "-o", "d.pt", "--update", path, *words]
    assert problem in in_process(*words, code=1) and not Path("d.pt").exists()
