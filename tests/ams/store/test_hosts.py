"""A store on a file system whose locks do not reach from one host to another."""

import shutil
import socket
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import ams
from ams.store.heartbeat import DEAD_SECONDS, ServiceRole, send_heartbeats
from ams.store.maintenance import rebuild, remove_domain, remove_entries
from ams.store.writer import StoreWriter
from ams_orchestrator.lease import orchestrator_lease
from ams_orchestrator.state import OrchestratorState
from ams_orchestrator.timings import meter
from llnl import in_process
from support import AMS, commit, linear_model, numbered, wait_for


@contextmanager
def half_written(store):
    """A commit that has reached the catalog's file, by a writer whose locks nobody sees."""
    uri = f"{(store / 'catalog.sqlite').as_uri()}?nolock=1"
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as writer:
        writer.executescript(
            "PRAGMA cache_size = 1; BEGIN; UPDATE entries SET rows = 3;"
            "INSERT INTO notes VALUES ('large', '\"' || hex(zeroblob(100000)) || '\"');"
        )
        yield writer


def test_a_reader_sees_the_last_commit_and_leaves_the_next_alone(store_writer):
    commit(store_writer, numbered(0, 5))
    with half_written(store_writer.root) as writer:
        before = {path: path.read_bytes() for path in store_writer.root.glob("catalog.sqlite*")}
        assert [entry.rows for entry in ams.Store(store_writer.root).entries()] == [5]
        assert "5; 0 quarantined" in in_process("status")
        assert len(before) == 2 and before == {path: path.read_bytes() for path in before}
        writer.execute("COMMIT")
    assert [entry.rows for entry in ams.Store(store_writer.root).entries()] == [3]


def test_the_next_writer_undoes_a_commit_that_was_cut_off(store_writer, tmp_path):
    commit(store_writer, numbered(0, 5))
    with half_written(store_writer.root):
        crashed = shutil.copytree(store_writer.root, tmp_path / "crashed")
    assert [entry.rows for entry in ams.Store(crashed).entries()] == [5]
    commit(StoreWriter(crashed), numbered(5, 7))
    assert [entry.rows for entry in ams.Store(crashed).entries()] == [5, 2]
    assert not (crashed / "catalog.sqlite-journal").exists()


@pytest.mark.parametrize("role", ServiceRole)
def test_maintenance_waits_for_a_service_on_another_host(store_writer, monkeypatch, role):
    entry = commit(store_writer, numbered(0, 5))
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "node7")
        with send_heartbeats(store_writer.catalog, role, meter):
            patch.undo()
            for maintain in (
                lambda: rebuild(store_writer.root),
                lambda: remove_entries(store_writer, "d", [entry]),
                lambda: remove_domain(store_writer, "d"),
            ):
                with pytest.raises(ams.AMSError, match="a run is using this store, on node7"):
                    maintain()
    assert entry.path.exists() and rebuild(store_writer.root).problems == []

    with store_writer.catalog.writing() as catalog:
        (service,) = catalog.history.services()
        died = replace(service, stopped=False, heard=time.time() - DEAD_SECONDS)
        catalog.history.put_service(died)
    remove_domain(store_writer, "d")
    assert not entry.path.exists()


@pytest.mark.parametrize("released", [False, True])
def test_an_orchestrator_that_has_lost_its_lease_can_change_nothing(store_writer, released):
    commit(store_writer, numbered(0, 5))
    lease = {"host": "node7", "renewed": 0 if released else time.time()}
    with orchestrator_lease(store_writer):
        with StoreWriter(store_writer.root).catalog.writing() as catalog:
            catalog.set_note("lease", lease)
        with pytest.raises(ams.AMSError, match="has taken over this store, on node7"):
            store_writer.add_model("d", linear_model([[1, 1]]), {})
        with pytest.raises(ams.AMSError, match="has taken over"):
            OrchestratorState().write(store_writer)
    with store_writer.catalog.reading() as catalog:
        assert catalog.note("lease") == lease and not list(store_writer.root.glob("models/*/*"))


def test_an_orchestrator_that_has_lost_its_lease_exits(store_writer, spawn, capfd):
    def holder():
        with store_writer.catalog.reading() as catalog:
            return catalog.note("lease")

    # With a job of the user's, there is no built-in trainer to leave behind.
    Path("domains.toml").write_text('domains.d.train.command = ["true", "{output}"]')
    orchestrator = spawn([*AMS, "orchestrate", "--domains", "domains.toml"])
    wait_for(holder)
    with store_writer.catalog.writing() as catalog:
        catalog.set_note("lease", {"host": "node7", "renewed": time.time()})
    assert orchestrator.wait(20) == 1 and "on node7" in capfd.readouterr().err
