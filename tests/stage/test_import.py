"""`ams import` of ordinary files, and views of what is stored."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import ams
from ams.store.catalog import Entry, Transaction
from ams.store.writer import StoreWriter
from ams.views import AMSDataView
from ams_stage import importer
from ams_stage.readers import arrays
from llnl import assert_stored, hdf5, in_process, physics
from support import commit, numbered, rows_of, stored_rows

X, Y = physics(9, 2, 1)


def imported(*words, code=0):
    return in_process("import", "--domain", "d", *words, code=code)


def table(name, rows):
    np.savetxt(name, np.hstack([X, Y])[rows], delimiter=",", header="input_0,input_1,output_0")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sides.npz", ""),
        ("named.npz", "--inputs rho --inputs T --outputs p"),
        ("matrix.npy", "--inputs 1,2"),
        ("matrix.npz", "--outputs 3"),
        ("records.npy", "--outputs p"),
        ("groups.h5", "--inputs cells/x --outputs p"),
    ],
)
def test_arrays(store, name, words):
    np.savez_compressed("sides.npz", outputs=Y[:, 0], inputs=X.astype(">f4"))
    np.savez("named.npz", p=Y, T=X[:, 1], rho=X[:, 0].astype(int), gamma=1.4)
    np.save("matrix.npy", np.asfortranarray(np.hstack([X, Y])))
    np.savez("matrix.npz", np.hstack([X, Y]))
    np.save("records.npy", np.rec.fromarrays([*X.T, *Y.T], names="rho,T,p"))
    hdf5("groups.h5", **{"cells/x": X, "p": Y})
    assert "staged 9 rows" in imported(Path(name).rename("no suffix"), *words.split())
    assert_stored(store, "d", X, Y)


def test_bad_files_are_reported_and_leave_nothing_and_the_others_go_on(store):
    np.save("objects.npy", np.array([[{}, {}]]))
    np.savez("cut.npz", inputs=X, outputs=Y)
    Path("cut.npz").write_bytes(Path("cut.npz").read_bytes()[:200])
    Path("late.csv").write_text("input_0,input_1,output_0\n" + "1,2,3\n" * 100_000 + "1,2,x\n")
    table("good.csv", slice(None))
    problems = {
        "objects.npy": "Python objects",
        "cut.npz": "its end is missing",
        "late.csv": "line 100002, column 'output_0'",
        hdf5("wide.h5", inputs=np.ones((1, 5000)), outputs=[1]): "1 to 4096 input columns",
        hdf5("gap.h5", input_0=[1], input_2=[1], output_0=[1]): "it has no input_1",
    }
    lines = imported(*problems, "good.csv", code=1).splitlines()
    for line, (name, problem) in zip(lines[:-1], problems.items(), strict=True):
        assert name in line and problem in line
    assert_stored(store, "d", X, Y)
    assert "give --domain" in in_process("import", "good.csv", code=1)


def test_no_row_of_a_file_is_stored_twice(store):
    table("a.csv", slice(4))
    shutil.copy("a.csv", "copy.csv")
    assert "copy.csv: 4 rows were imported before" in imported("a.csv", "copy.csv")
    (store / "catalog.sqlite").unlink()
    in_process("store", "rebuild")
    table("a.csv", slice(7))  # it has grown
    assert "staged 3 rows" in imported("a.csv")
    table("a.csv", slice(7, 9))  # a new run has replaced it
    assert "staged 2 rows" in imported("a.csv", "a.csv")
    assert_stored(store, "d", X, Y)
    in_process("store", "remove", "--domain", "d", "--all")
    assert "staged 4 rows" in imported("copy.csv")


def test_an_import_that_was_cut_short_goes_on(store, monkeypatch):
    for module in (importer, arrays):
        monkeypatch.setattr(module, "FLUSH_BYTES", 72)
    add_entry = Transaction.add_entry

    def only_one(self, domain, type, version, *more):
        if version > 1:
            raise OSError("the disk is full")
        return add_entry(self, domain, type, version, *more)

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "add_entry", only_one)
        assert "the disk is full" in imported(hdf5("a.h5", inputs=X, outputs=Y), code=1)
    assert "staged 6 rows in 2 shards" in imported("a.h5")
    assert_stored(store, "d", X, Y)


def test_a_shard_of_another_store_keeps_its_domain_and_provenance(store_writer):
    rows = numbered(0, 5)
    rows.provenance["drawn"][2] = 0
    commit(store_writer, rows)
    in_process("import", "--store", "other", store_writer.root / "candidates")
    assert stored_rows(Path("other").absolute()).provenance.tolist() == rows.provenance.tolist()


def test_a_view_and_a_script_get_the_chosen_versions(tmp_path):
    store_writer = StoreWriter(tmp_path / "100%b")
    parts = [rows_of(X[:2].astype("f4"), Y[:2]), rows_of(X[2:5], Y[2:5]), rows_of(X[5:], Y[5:])]
    shards = [commit(store_writer, rows) for rows in parts]
    words = ["store", "view", "--store", store_writer.root, "--domain", "d", "-o", "views/d.h5"]
    assert "6 rows in 2 shards" in in_process(*words, "--version", 1, "--version", 3)
    chosen = np.r_[0:2, 5:9]
    with (
        h5py.File("views/d.h5") as file,
        AMSDataView(store_writer.root, "d", "candidates", [1, 3]) as v,
    ):
        assert file["inputs"].is_virtual and v.get_files() == [str(s.path) for s in shards[::2]]
        assert file["inputs"][:].tolist() == v.get_input_data().tolist() == X[chosen].tolist()
        assert file["outputs"][:].tolist() == v.get_output_data().tolist() == Y[chosen].tolist()
    assert (
        len(AMSDataView(ams.Store(store_writer.root), "d", "candidates", "latest").get_data()[0])
        == 4
    )

    shards[0].path.unlink()
    assert f"{shards[0].path} is missing" in in_process(*words, code=1)
    assert "of version 4" in in_process(*words, "--version", 4, code=1)
    with pytest.raises(ams.AMSError, match=shards[0].path.name):
        AMSDataView(store_writer.root, "d", "candidates").open()
    with h5py.File("views/d.h5") as file:
        assert np.isnan(file["inputs"][:2]).all()


def test_many_files_do_not_each_list_all_that_came_before(store, monkeypatch):
    names, made = [f"{n}.csv" for n in range(8)], []
    for n, name in enumerate(names):
        table(name, slice(n, n + 1))
    shutil.copy("0.csv", "copy.csv")
    monkeypatch.setattr("ams.store.catalog.Entry", lambda *a: made.append(a) or Entry(*a))
    imported(*names, "copy.csv")
    assert len(made) == 2 * len(names)  # each is added once, and listed once
    assert len(ams.Store(store).read("d")[0]) == len(names)
