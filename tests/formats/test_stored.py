"""What earlier releases stored. Each folder here is a real run's store, and is never made anew.

It has a catalog, shards, a model, a publication, and a frame of each other kind that waits.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ams
from support import ams_command, drain

DOMAIN, TERMS = "état", {"rtol": 1e-2, "risk": 0.05}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def expected(request, store):
    shutil.copytree(request.param / "store", store, dirs_exist_ok=True)
    return json.loads((request.param / "expected.json").read_text())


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


@pytest.mark.parametrize("source", ["publication", "file"])
def test_its_model_gives_the_same_answers(expected, store, monkeypatch, source):
    monkeypatch.setenv("AMS_MODE", "frozen")
    terms = TERMS
    if source == "file":
        terms = {"model": ams.Store(store).entries(DOMAIN, "models")[-1].path, "threshold": 0}
        monkeypatch.delenv("AMS_STORE")
    inputs = np.repeat(expected["inputs"], 500, axis=0)
    state, out = inputs[:, 1:].copy(), np.empty(1000, np.float32)

    def physics(ins, inouts, outs):
        outs[0][:], inouts[0][:] = 2 + np.sin(ins[0]), inouts[0] * (1 + ins[0][:, None] / 10)

    with ams.Executor(DOMAIN, **terms) as executor:
        executor.execute(physics, [inputs[:, 0]], [state], [out])
    errors = np.column_stack([out, state]) - np.repeat(expected["answers"], 500, axis=0)
    assert np.sum(np.abs(errors).max(axis=1) < 1e-6) == executor.stats().surrogate_rows > 700


def test_its_frames_are_staged_and_its_run_is_reported(expected, store):
    status = json.loads(ams_command("status", "--json").stdout)
    assert status["domains"][DOMAIN]["rows"] == expected["rows_of_run"]
    assert status["monitors"]["timers"]["step"]["calls"] == 3
    drain(store)
    rows = expected["candidates"]["rows"] + expected["waiting_rows"]
    assert digest(store, "candidates")["rows"] == rows and not list(store.glob("quarantine/*"))
