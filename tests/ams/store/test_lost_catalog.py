"""A store whose catalog was purged, left out of a copy, emptied, or restored from a backup."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import ams
from ams.store.catalog import Catalog
from ams.store.maintenance import move_to_postgres, remove_domain
from ams.store.writer import StoreWriter
from support import commit, linear_model, numbered, publish


def numbers(store):
    return ams.Store(store).read("d")[0][:, 0].tolist()


@pytest.mark.parametrize("fate", ["deleted", "truncated", "made anew", "schema dropped"])
def test_whoever_opens_the_store_first_rebuilds_it(store, caplog, request, fate):
    if fate == "schema dropped":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    store_writer = StoreWriter(store)
    commit(store_writer, numbered(0, 5))
    old = publish(store_writer, linear_model([[1, 1]])).path
    content = old.read_bytes()
    if fate == "schema dropped":
        import psycopg

        named = json.loads((store / "catalog.json").read_text())
        with psycopg.connect(named["url"]) as connection:
            connection.execute(f"DROP SCHEMA {named['schema']} CASCADE")
    elif fate == "truncated":
        os.truncate(store / "catalog.sqlite", 0)
    else:
        (store / "catalog.sqlite").unlink()
        if fate == "made anew":
            Catalog(store)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(numbers, [store] * 3)) == [list(range(5))] * 3
    assert caplog.text.count("catalog was lost or empty; a rebuild found 2 files") == 1
    assert StoreWriter(store).add_model("d", linear_model([[2, 2]]), {}).version == 2
    assert old.read_bytes() == content


def test_a_rebuild_in_the_middle_of_a_commit_loses_no_row(store_writer, monkeypatch):
    write = StoreWriter._write

    def write_and_lose_the_catalog(self, shards, type):
        if files := write(self, shards, type):
            (self.root / "catalog.sqlite").unlink()
            StoreWriter(self.root)
        return files

    monkeypatch.setattr(StoreWriter, "_write", write_and_lose_the_catalog)
    commit(store_writer, numbered(0, 5))
    assert numbers(store_writer.root) == list(range(5))


def test_an_old_catalog_overwrites_no_newer_model(store_writer):
    publish(store_writer, linear_model([[1]]))
    shutil.copy(store_writer.root / "catalog.sqlite", "backup")
    newer = publish(store_writer, linear_model([[2]])).path
    content = newer.read_bytes()
    shutil.copy("backup", store_writer.root / "catalog.sqlite")
    assert publish(store_writer, linear_model([[3]])).version == 3 and newer.read_bytes() == content


def test_a_removed_domain_does_not_come_back(store_writer):
    path = commit(store_writer, numbered(0, 5)).path
    shutil.copy(path, path.with_name("of-a-killed-stager.h5"))
    remove_domain(store_writer, "d")
    assert ams.Store(store_writer.root).domains() == []
