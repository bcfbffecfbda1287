"""`ams store` and `ams train`."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import ams
from ams_stage.stager import shared_stage_lock
from llnl import in_process
from support import (
    ams_command,
    commit,
    dear,
    linear_model,
    message_of,
    numbered,
    save,
    send,
    write_frame,
)


def hdf5(name="rows.h5", **datasets):
    with h5py.File(name, "w") as file:
        for key, values in datasets.items():
            file[key] = values
    return name


def test_add_list_remove_and_rebuild(store_writer):
    path = hdf5(inputs=np.arange(12).reshape(3, 2, 2), outputs=np.ones(3, ">f4"))
    ams_command("store", "add", "--domain", "[b]é", "--metadata", '{"by": "x"}', path, path)
    model = save(linear_model([[1, 2, 3, 4]]))
    ams_command("store", "add", "--domain", "[b]é", "--entry", "models", model)
    assert ams_command("store", "list").stdout.count("[b]é") == 3

    ams_command("store", "remove", "--domain", "[b]é", "--entry", "candidates", "--version", "1")
    (store_writer.root / "catalog.sqlite").unlink()
    assert "added 2 entries" in ams_command("store", "rebuild").stdout
    listed = json.loads(ams_command("store", "list", "--json").stdout)
    assert [(item["type"], item["rows"], item["metadata"]) for item in listed] == [
        ("candidates", 3, {"by": "x"}),
        ("models", 0, {}),
    ]
    assert ams.Store(store_writer.root).read("[b]é")[0][1].tolist() == [4, 5, 6, 7]
    ams_command("store", "remove", "--domain", "[b]é", "--all")
    assert ams.Store(store_writer.root).domains() == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("store add --domain d other.h5", "needs a dataset 'inputs', but holds x"),
        ("store add --domain d uneven.h5", "inputs has 3 rows and outputs has 2"),
        ("store add --domain d wide.h5", "have 5 columns, not 2"),
        ("store add --domain d --entry models wide.h5", "not a native model file"),
        ("store add --domain ../d wide.h5", "must not contain a slash"),
        ("store add --domain d --metadata [] wide.h5", "must be a JSON object"),
        ("store remove --domain d", "give either --entry"),
        ("store remove --domain d --entry candidates --version 1 --version 2", "of version 2"),
        ("store list --store nowhere", "there is no store at"),
        ("train --domain e", "no domain 'e'; it has 'd'"),
        ("train", "d: no tolerance is known; state one with --rtol"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(store_writer, words, message):
    commit(store_writer, numbered(0, 5), rtol=None)
    hdf5("other.h5", x=[1])
    hdf5("uneven.h5", inputs=np.ones((3, 2)), outputs=np.ones(2))
    hdf5("wide.h5", inputs=np.ones((3, 5)), outputs=np.ones(3))
    (line,) = ams_command(*words.split(), code=1).stderr.splitlines()
    assert message in line
    assert [entry.rows for entry in ams.Store(store_writer.root).entries()] == [5]


def test_a_sorted_table_trains_a_model_that_ranks_use(store_writer):
    grid = np.stack(np.meshgrid(*[np.linspace(1, 2, 80)] * 2), -1).reshape(-1, 2)
    ams_command("store", "add", "--domain", "d", hdf5(inputs=grid, outputs=grid.prod(axis=1)))
    assert "d: model 1 answers" in ams_command("train", "--rtol", "1e-3").stdout
    assert len(ams.Store(store_writer.root).read("d")[0]) == 6400
    assert len(ams.Store(store_writer.root).entries("d", "data")) == 1

    def multiply(ins, _, outs):
        outs[0][:] = dear(ins[0], ins[0] * ins[1])

    x, y, out = *np.random.default_rng(0).uniform(1, 2, (2, 5000)), np.empty(5000)
    with ams.Executor("d", rtol=1e-3) as executor:
        for _ in range(5):  # a run's first thousands of answers get many audits
            executor.execute(multiply, [x, y], outs=[out])
    assert executor.stats().share > 0.9 and np.mean(np.abs(out / (x * y) - 1) > 1e-3) <= 0.01


def test_training_on_too_few_rows_says_how_many_it_needs(store_writer):
    commit(store_writer, numbered(0, 500))
    assert "too few rows: risk=0.01 needs 1250" in ams_command("train", code=1).stdout


def test_training_stages_the_waiting_frames_unless_a_stager_runs(store_writer):
    send(store_writer, message_of(numbered(0, 500)).encode())
    with shared_stage_lock(store_writer.root):
        assert "a stager is still to commit" in in_process("train", code=1)
    assert store_writer.directory.waiting() == 1
    said = in_process("train", code=1)
    assert "staged 500 rows" in said and "too few rows" in said


def test_a_store_with_only_spooled_frames_is_not_called_empty(store_writer):
    write_frame(store_writer.root / "spool/default/rank", message_of(numbered(0, 5)).encode())
    assert "only spooled frames; `ams import" in in_process("train", code=1)


def test_the_orchestrator_s_tolerance_stands_in_where_the_rows_have_none(store_writer):
    commit(store_writer, numbered(0, 5), rtol=None)
    for rtol in (0.01, 0.02):
        Path("domains.toml").write_text(f"domains.d.rtol = {rtol}")
        ams_command("orchestrate", "--domains", "domains.toml", "--until-trained")
        assert f"rtol {rtol}, atol 0" in in_process("status")
        assert "too few rows" in in_process("train", code=1)
