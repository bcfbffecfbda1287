import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ams
from ams_stage.compat.torchscript import list_scripts
from llnl import assert_stored, by_column, frame_2024, hdf5, in_process, physics, samples

X, Y = physics(6, 12, 11, np.float32)
STAGED = f"my_éos_{'3f' * 16}_node_7_2025D03D09T14C05C59p123456.h5"


def csv(name):
    lines = [by_column(X, Y), *np.hstack([X, Y]).astype(str)]
    Path(name).write_text("".join(":".join(line) + "\n" for line in lines))


@pytest.mark.parametrize(
    "name", ["2025", "2024", "body", STAGED, "--domain=my_éos csv", "--domain=my_éos other"]
)
def test_each_layout_is_known_by_its_content(store, name):
    hdf5("2025", "my_éos", input_data=X, output_data=Y)
    hdf5("2024", "my_éos", **by_column(X, Y))
    hdf5("other", "../x", **by_column(X, Y))
    hdf5(STAGED, inputs=X, outputs=Y)
    Path("body").write_bytes(frame_2024("my_éos", X, Y))
    csv("csv")
    for rows in (6, 0):
        assert f"staged {rows} rows" in in_process("import", *name.split())
    assert_stored(store, "my_éos", X, Y)
    assert Path(name.split()[-1]).exists()


def test_the_surrogates_answers_are_left_out(store):
    answered = np.array([0, 1, 1, 0, 1, 0], np.uint8)
    in_process("import", hdf5("a.h5", "d", predicate=answered, **by_column(X, Y)))
    assert_stored(store, "d", X[[0, 3, 5]], Y[[0, 3, 5]])
    cut = hdf5("cut.h5", "d", predicate=answered[:4], **by_column(X, Y))
    assert "predicate has 4 rows" in in_process("import", cut, code=1)


def test_files_that_hold_no_usable_rows(store):
    assert "nothing to add" in in_process("import", hdf5("new.h5", "d"))
    escaping = hdf5("x.h5", "../x", input_data=X, output_data=Y)
    assert "must not contain a slash" in in_process("import", escaping, code=1)
    uneven = hdf5("y.h5", "d", input_data=X, output_data=Y[:5])
    assert "input_data has 6 rows and output_data has 5" in in_process("import", uneven, code=1)
    assert ams.Store(store).domains() == []


def test_the_samples(tmp_path):
    for path, domain, rows in samples("hdf5", "csv"):
        named = domain and path.suffix == ".h5"
        in_process("import", "--store", path.name, path, *([] if named else ["--domain", "given"]))
        assert_stored(path.name, domain if named else "given", *rows)


def test_their_catalog(store):
    Path("data").mkdir()
    Path("m.pt").write_bytes(b"PK model")
    hdf5("data/moved.h5", inputs=X[:2], outputs=Y[:2])
    rows = [
        ("app", "d", hdf5("b.h5", inputs=X[3:], outputs=Y[3:]), "candidates", 2, None),
        ("app", "d", hdf5("a.h5", inputs=X[:3], outputs=Y[:3]), "candidates", 1, "null"),
        ("app", "d", "/was/data/moved.h5", "data", 1, json.dumps({"by": "x"})),
        ("app", "d", "m.pt", "models", 1, json.dumps({"threshold": 0.5})),
        ("app", "d", "gone.h5", "data", 2, None),
        ("other", "d", "c.h5", "data", 1, None),
    ]
    with closing(sqlite3.connect("ams.db")) as database, database:
        names = "application_name, domain_name, filename, entry_type, version, metadata"
        database.execute(f"CREATE TABLE entries (id INTEGER PRIMARY KEY, {names})")
        database.executemany("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
    before = Path("ams.db").read_bytes()
    assert "give --application" in in_process("import", "ams.db", code=1)
    for place in ("ams.db", "sqlite:///ams.db"):
        said = in_process("import", "--application", "app", place, code=1)
        assert "gone.h5 is in the catalog, but does not exist" in said
    assert_stored(store, "d", X, Y)
    assert_stored(store, "d", X[:2], Y[:2], "data")
    assert ams.Store(store).entries("d", "data")[0].metadata["by"] == "x"
    (model,) = list_scripts(store)
    assert model.path.read_bytes() == b"PK model" and model.metadata["threshold"] == 0.5
    assert Path("ams.db").read_bytes() == before
    assert "000001.pt" in in_process("store", "list")
    in_process("store", "remove", "--domain", "d", "--all")
    assert list_scripts(store) == [] and not model.path.exists()
