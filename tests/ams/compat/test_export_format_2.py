"""The TorchScript export of ensembles, constraints and provisional models."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ams.core.binding import ACCEPT_NOTHING
from ams.data.stats import Stats
from ams.model.network import Transform
from ams.model.reference import ReferenceBackend
from ams.transport.frame import FrameId
from ams.transport.messages import Report, StreamHeader
from ams_deploy.compat.objects import write_objects
from llnl import in_process, jit
from models import answer, constant_members, random_refined
from support import linear_model, publish

EXPORT = ["store", "export", "--domain", "d", "-o", "d.pt"]


@pytest.mark.parametrize(("ensemble", "laws"), [(True, None), (True, 0), (True, 3), (False, 2)])
def test_an_export_answers_as_the_oracle_does_without_neighbours(store_writer, ensemble, laws):
    rng = np.random.default_rng(2)
    model = random_refined(rng, 4, [12, 9], 6, ensemble=ensemble, laws=laws, neighbours=16)
    model.inputs["transform"], model.outputs["transform"][:4] = list(Transform), list(Transform)
    x = rng.uniform(0.2, 3, (500, 4))
    x[:4, Transform.ROOT] = np.nan, np.inf, -np.inf, -1
    _, verdicts, scores = answer(ReferenceBackend(model), x, 6)
    threshold = float(np.median(scores[verdicts == 0]))
    wanted, verdicts, _ = answer(ReferenceBackend(model), x, 6, threshold)
    accepted, clear = verdicts == 0, ~(abs(scores - threshold) < 1e-4)
    assert accepted.sum() > 50 and clear.sum() > 490

    publish(store_writer, replace(model, threshold=threshold))
    in_process(*EXPORT)
    module = jit("load", "d.pt")
    for cast in (module, module.float(), module.double()):  # as the 2024 library does
        for _ in range(3):  # TorchScript optimises a graph after its first runs
            values, doubts = (result.numpy() for result in cast(torch.tensor(x)))
            assert not np.isnan(doubts).any()
            np.testing.assert_array_equal((doubts[:, 0] < 1)[clear], accepted[clear])
            np.testing.assert_allclose(values[accepted], wanted[accepted], 2e-5, 2e-5)
            if model.constraints:
                (low, high), y = model.constraints.bounds.T, values[accepted]
                terms = np.column_stack([y, x[accepted], np.ones(len(y))])
                assert (abs(terms @ model.constraints.laws.T) < 1e-11).all()
                assert ((low <= y) & (y <= high)).all()
    assert module.float()(torch.zeros(0, 4))[0].shape == (0, 6)


def test_a_narrow_range_about_a_large_mean_survives_the_export(store_writer):
    model = linear_model([[0, 2]])
    model.inputs["shift"][1] = model.outputs["shift"][0] = mean = 1e9 + 17.25  # no float32
    publish(store_writer, model)
    in_process(*EXPORT)
    values, _ = jit("load", "d.pt").float()(torch.tensor([[0, mean + 1]], dtype=torch.float64))
    assert values.item() == mean + 2


def publish_constant(store_writer, value, threshold=0.0):
    publish(store_writer, replace(constant_members([value], [value]), threshold=threshold))


def exported_answer(path="d.pt"):
    value, doubt = jit("load", path)(torch.zeros(1, 1, dtype=torch.float64))
    assert doubt.item() < 1
    return value.item()


def simulations_model(store_writer):
    write_objects(Path("objects.json"), store_writer, ["d"], None, old=False)
    return json.loads(Path("objects.json").read_text())["ml_models"]["model_0"]["model_path"]


def test_a_provisional_model_alone_is_not_exported(store_writer, capsys):
    publish_constant(store_writer, 1, ACCEPT_NOTHING)
    said = in_process(*EXPORT, code=1)
    assert "model 1 is provisional" in said and "no other is calibrated" in said
    assert not Path("d.pt").exists()
    assert (
        simulations_model(store_writer) == ""
        and "model 1 is provisional" in capsys.readouterr().err
    )


def test_the_latest_calibrated_model_that_was_not_withdrawn_stands_in(store_writer):
    for value in (1, 2, 3):
        publish_constant(store_writer, value)
    publish_constant(store_writer, 4, ACCEPT_NOTHING - 0.7)  # the orchestrator has tightened it
    stream = StreamHeader("d", store_writer.domain("d").schema)
    with store_writer.catalog.writing() as catalog:
        catalog.add_reports([Report(FrameId("a" * 32, 1), stream, Stats(withdrawn=[3]))])

    said = in_process(*EXPORT, "--version", 4, code=1)
    assert "model 4 is provisional" in said and "model 2 is the latest calibrated" in said
    assert not Path("d.pt").exists()
    said = in_process(*EXPORT)
    assert "model 4 is provisional" in said and "d.pt: model 2 of d" in said
    assert exported_answer() == exported_answer(simulations_model(store_writer)) == 2
