"""What earlier releases stored. Each folder `v*` is a real run's store, and is never made anew.

It has a catalog, shards, a model, a publication, and a frame of each other kind that waits.
The model of v1 has a gate. That of v2 is an ensemble with roots, bounds and a law.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ams
from ams.model.backend import KERNELS
from ams.model.file import read_model
from ams.store.maintenance import rebuild
from ams.store.training import TrainingRequest, round_folder
from ams.store.writer import StoreWriter
from ams_train.job import TrainingRound
from models import answer, opener
from support import ams_command, drain

DOMAIN, HERE = "état", Path(__file__).parent


def growth(ins, inouts, outs):
    outs[0][:], inouts[0][:] = 2 + np.sin(ins[0]), inouts[0] * (1 + ins[0][:, None] / 10)


def splitting(ins, inouts, outs):
    outs[0][:] = 2 + np.sin(ins[0])
    inouts[0][:] += (inouts[0][:, 0] * ins[0] / 2)[:, None] * [-1, 2]


# The physics and the tolerance of each store's run.
RUNS = {
    "v1": (growth, {"rtol": 1e-2, "risk": 0.05}),
    "v2": (splitting, {"rtol": 1e-2, "atol": 1e-4, "risk": 0.05}),
}


@pytest.fixture(params=sorted(path.name for path in HERE.glob("v*")))
def version(request):
    return request.param


@pytest.fixture
def expected(version, store):
    shutil.copytree(HERE / version / "store", store, dirs_exist_ok=True)
    return json.loads((HERE / version / "expected.json").read_text())


def digest(store, entry):
    inputs, outputs = ams.Store(store).read(DOMAIN, entry)
    data = inputs.astype("<f8").tobytes() + outputs.astype("<f8").tobytes()
    return {"rows": len(inputs), "sha256": hashlib.sha256(data).hexdigest()}


def test_its_rows_are_whole_also_without_the_catalog(expected, store):
    assert digest(store, "data") == expected["data"]  # a selection, which a rebuild discards
    for _ in range(2):
        assert digest(store, "candidates") == expected["candidates"]
        assert [x.version for x in ams.Store(store).entries(DOMAIN, "models")] == expected["models"]
        (store / "catalog.sqlite").unlink()
        ams_command("store", "rebuild")


def test_its_model_is_in_use_before_and_after_the_catalog_records_it(expected, store):
    store_writer, before = StoreWriter(store), (store / "catalog.sqlite").read_bytes()
    assert (
        store_writer.version_in_use(DOMAIN) == store_writer.model_in_use(DOMAIN).card.version == 1
    )
    assert (store / "catalog.sqlite").read_bytes() == before
    rebuild(store)
    with store_writer.catalog.reading() as catalog:
        assert catalog.model_in_use(DOMAIN).version == 1


@pytest.mark.parametrize("source", ["publication", "file"])
def test_its_model_gives_the_same_answers(version, expected, store, monkeypatch, source):
    monkeypatch.setenv("AMS_MODE", "frozen")
    physics, terms = RUNS[version]
    if source == "file":
        terms = {"model": ams.Store(store).entries(DOMAIN, "models")[-1].path, "threshold": 0}
        monkeypatch.delenv("AMS_STORE")
    inputs = np.repeat(expected["inputs"], 500, axis=0)
    state, out = inputs[:, 1:].copy(), np.empty(1000, np.float32)
    with ams.Executor(DOMAIN, **terms) as executor:
        executor.execute(physics, [inputs[:, 0]], [state], [out])
    errors = np.column_stack([out, state]) - np.repeat(expected["answers"], 500, axis=0)
    assert np.sum(np.abs(errors).max(axis=1) < 1e-6) == executor.stats().surrogate_rows > 700


@pytest.mark.parametrize("version", ["v2"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_its_ensemble_is_corrected_and_constrained_as_it_was(expected, store, monkeypatch, kernel):
    model = StoreWriter(store).model_in_use(DOMAIN)
    assert [*model.card.laws] == expected["laws"] and [*model.card.bounds] == expected["bounds"]
    backend, inputs = opener(kernel, monkeypatch)(model), np.array(expected["inputs"])
    np.testing.assert_allclose(answer(backend, inputs, 3)[0], expected["answers"], 0, 1e-6)
    backend.remember(*(np.array(expected["neighbours"][side]) for side in ("inputs", "outputs")))
    outputs = answer(backend, inputs, 3)[0]
    np.testing.assert_allclose(outputs, expected["corrected_answers"], 0, 1e-6)
    np.testing.assert_allclose(outputs[:, 1:] @ [2, 1], inputs[:, 1:] @ [2, 1], 1e-14)


def test_training_goes_on_from_its_model(version, expected, store, monkeypatch, caplog):
    (checkpoint,) = store.glob("work/*/latest.safetensors")
    before = read_model(checkpoint).card
    assert before.training and before.calibration
    physics, terms = RUNS[version]
    monkeypatch.setenv("AMS_MODE", "collect")
    with ams.Executor(DOMAIN, **terms) as executor:
        for rows in np.random.default_rng(0).uniform([0, 1, 1], [1, 2, 2], (16, 50, 3)):
            executor.execute(physics, [rows[:, 0]], [rows[:, 1:]], [np.empty(50, np.float32)])
    drain(store)
    store_writer = StoreWriter(store)
    tolerance = store_writer.domain(DOMAIN).tolerance
    request = TrainingRequest(
        domain=DOMAIN, tolerance=tolerance, folder=round_folder(store), effort=0.3
    )
    result = TrainingRound(store_writer, request).train()
    assert result.candidate.answered and result.incumbent.answered and "afresh" not in caplog.text

    after = read_model(checkpoint).card
    assert after.calibration and after.training.last_call > before.training.last_call
    assert after.training.held_from >= before.training.held_from
    store_writer.publish_model(
        DOMAIN, old := store_writer.model_in_use(DOMAIN)
    )  # as a rollback does
    assert store_writer.model_in_use(DOMAIN).card == old.card


def test_its_frames_are_staged_and_its_run_is_reported(expected, store):
    status = json.loads(ams_command("status", "--json").stdout)
    assert status["domains"][DOMAIN]["rows"] == expected["rows_of_run"]
    assert status["monitors"]["timers"]["step"]["calls"] == 3
    drain(store)
    rows = expected["candidates"]["rows"] + expected["waiting_rows"]
    assert digest(store, "candidates")["rows"] == rows and not list(store.glob("quarantine/*"))


def test_a_batch_that_a_relay_has_spooled_is_stored(store):
    assert "staged 5 rows" in ams_command("import", HERE / "batch").stdout
    np.testing.assert_array_equal(ams.Store(store).read(DOMAIN)[1][:, 0], -np.arange(5))
    with StoreWriter(store).catalog.reading() as catalog:
        assert catalog.stats()[DOMAIN].calls == 2
