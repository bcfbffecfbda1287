import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import h5py
import numpy as np
import pytest

import ams
from ams.data.rows import Rows
from ams.store.locks import file_lock
from ams.store.maintenance import move_to_postgres, rebuild, remove_domain, remove_entries
from ams.store.shard import Shard, write_shard
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from support import commit, linear_model, numbered, publish, stream_of

ORIGIN = stream_of(numbered(0, 1))


@pytest.fixture(params=["sqlite", "postgres"])
def store_writer(request, store):
    """Every test that takes this is part of the catalog's contract."""
    if request.param == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    return StoreWriter(store)


only_sqlite = pytest.mark.parametrize("store_writer", ["sqlite"], indirect=True)


def shard_of(*sequences):
    """Frame n holds the rows 10n to 10n + 9."""
    rows = Rows.concatenate([numbered(10 * n, 10 * n + 10) for n in sequences])
    return Shard(ORIGIN, rows, {FrameId("ab" * 16, n): 10 for n in sequences})


def numbers(store):
    return sorted(ams.Store(store).read("d")[0][:, 0].tolist())


def test_a_shard_is_plain_hdf5(store_writer):
    with h5py.File(commit(store_writer, numbered(0, 2)).path) as file:
        assert file["inputs"][:].tolist() == [[0, 0.5], [1, 1.5]]
        assert file["outputs"][:].tolist() == [[0], [-1]]


def test_reading_whole_by_version_and_in_batches(store_writer):
    for start in (0, 25):
        commit(store_writer, numbered(start, start + 25))
    store = ams.Store(store_writer.root)
    assert store.read("d")[1].ravel().tolist() == [-n for n in range(50)]
    assert store.read("d", versions=[2])[0][0, 0] == 25
    batches = list(store.batches("d", rows=10))
    assert [len(inputs) for inputs, _ in batches] == [10, 10, 5] * 2
    np.testing.assert_array_equal(np.concatenate([x for x, _ in batches]), store.read("d")[0])
    assert [array.shape for array in store.read("d", "data")] == [(0, 2), (0, 1)]


def test_reading_names_what_is_wrong(store_writer):
    path, store = commit(store_writer, numbered(0, 2)).path, ams.Store(store_writer.root)
    with pytest.raises(ams.AMSError, match="no domain 'e'; it has 'd'"):
        store.read("e")
    with pytest.raises(ams.AMSError, match="no candidates of version 4"):
        store.read("d", versions=[1, 4])
    with pytest.raises(ams.AMSError, match=f"no candidates of version {2**70}"):
        store.read("d", versions=[np.int64(1), 2**70])
    with pytest.raises(ams.AMSError, match="must be candidates, data, models"):
        store.read("d", "shards")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ams.AMSError, match=f"cannot read .*{path.name}"):
        store.read("d")


def test_odd_paths_and_names_stay_text(store_writer, tmp_path):
    root = store_writer.root.rename(tmp_path / "a b?c#d%20")
    name = "圧%s'); DROP TABLE entries; --"
    commit(StoreWriter(root), numbered(0, 3), name)
    assert ams.Store(root).domains() == [name] and len(ams.Store(root).read(name)[0]) == 3


def test_a_frame_is_stored_once_even_after_its_shard_is_removed(store_writer):
    store_writer.register(ORIGIN)
    first = store_writer.commit_shard(shard_of(0, 1))
    assert store_writer.commit_shard(shard_of(1, 2)).rows == 10
    assert numbers(store_writer.root) == list(range(30))
    remove_entries(store_writer, "d", [first])
    assert store_writer.commit_shard(shard_of(0)) is None
    assert store_writer.commit_shard(shard_of(3)).version == 3
    assert len(list(store_writer.root.glob("candidates/*/*"))) == 2


def test_the_tolerance_is_the_strictest_of_the_latest_run(store_writer):
    for run, rtol, wanted in [("a", 1e-3, 1e-3), ("a", 1e-2, 1e-3), ("b", 1e-1, 1e-1)]:
        store_writer.register(replace(stream_of(numbered(0, 1), rtol=rtol), run=run))
        assert store_writer.domain("d").tolerance.rtol == (wanted,)


@pytest.mark.parametrize(
    ("store_writer", "catalog"),
    [*(("sqlite", fate) for fate in ("kept", "deleted", "damaged", "moved")), ("postgres", "kept")],
    indirect=["store_writer"],
)
def test_a_rebuild_finds_each_row_once_and_the_models(store_writer, catalog, request):
    store_writer.register(ORIGIN)
    folder = store_writer.commit_shard(shard_of(1, 2)).path.parent
    write_shard(folder / "0-cut-short.h5", shard_of(0, 1))
    write_shard(folder / "9-cut-short.h5", shard_of(2))
    models = [publish(store_writer, linear_model([[1, 1]])) for _ in range(2)]
    remove_entries(store_writer, "d", models[:1])
    if catalog == "deleted":
        (store_writer.root / "catalog.sqlite").unlink()
    elif catalog == "moved":
        move_to_postgres(store_writer.root, request.getfixturevalue("postgres"))
        store_writer = StoreWriter(store_writer.root)
    elif catalog == "damaged":
        (store_writer.root / "catalog.sqlite").write_bytes(b"not a database" * 100)
        with pytest.raises(ams.AMSError, match="ams store rebuild"):
            ams.Store(store_writer.root)

    assert rebuild(store_writer.root).problems == []
    assert numbers(store_writer.root) == list(range(30))
    assert store_writer.domain("d").tolerance == ORIGIN.tolerance
    assert store_writer.commit_shard(shard_of(0, 2)) is None
    assert store_writer.model_in_use("d").card.version == 2
    assert store_writer.add_model("d", linear_model([[1, 1]]), {}).version == 3
    assert rebuild(store_writer.root).added == 0


def test_a_rebuild_reports_lost_and_unreadable_files_and_takes_back_a_restored_one(store_writer):
    path = commit(store_writer, numbered(0, 5)).path
    shutil.move(path, "backup")
    path.with_name("junk.h5").write_text("junk")
    outcome = rebuild(store_writer.root)
    assert outcome.problems[0] == f"{path} is missing" and "junk.h5" in outcome.problems[1]
    assert path.with_name("junk.h5").exists() and numbers(store_writer.root) == []
    shutil.move("backup", path)
    rebuild(store_writer.root)
    assert numbers(store_writer.root) == list(range(5))


def test_removing_the_model_in_use_withdraws_it(store_writer):
    remove_entries(store_writer, "d", [publish(store_writer, linear_model([[1]]))])
    assert store_writer.model_in_use("d") is None


def test_a_removed_domain_can_take_other_fields(store_writer):
    publish(store_writer, linear_model([[1]]))
    commit(store_writer, numbered(0, 2), "other")
    assert "2 columns, not 1" in store_writer.register(ORIGIN)
    remove_domain(store_writer, "d")
    assert store_writer.register(ORIGIN) is None
    assert store_writer.directory.latest("d").schema == ORIGIN.schema
    assert [entry.domain for entry in ams.Store(store_writer.root).entries()] == ["other"]


def test_maintenance_waits_for_a_run_to_end(store_writer):
    with (
        file_lock(store_writer.root, "stage", "", shared=True),
        pytest.raises(ams.AMSError, match="a run"),
    ):
        rebuild(store_writer.root)


@only_sqlite
def test_a_catalog_of_a_newer_format_is_refused(store_writer):
    with closing(sqlite3.connect(store_writer.root / "catalog.sqlite")) as database, database:
        database.execute("UPDATE about SET format = 2")
    with pytest.raises(ams.AMSError, match="catalog format 2"):
        ams.Store(store_writer.root)


def test_writers_that_race_for_frames_store_each_once(store_writer):
    store_writer.register(ORIGIN)

    def write(first):
        own = StoreWriter(store_writer.root)
        for start in range(first, 30, 2):
            own.commit_shard(shard_of(start, start + 1, start + 2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [0, 1, 0, 1]))
    versions = [entry.version for entry in ams.Store(store_writer.root).entries()]
    assert numbers(store_writer.root) == list(range(320)) and versions == list(
        range(1, len(versions) + 1)
    )


def test_stores_share_a_database_and_its_password_stays_private(postgres, tmp_path):
    for count, name in enumerate("ab", start=1):
        move_to_postgres(tmp_path / name, postgres)
        commit(StoreWriter(tmp_path / name), numbered(0, count))
    assert [numbers(tmp_path / name) for name in "ab"] == [[0], [0, 1]]
    assert (tmp_path / "a" / "catalog.json").stat().st_mode & 0o777 == 0o600
    assert not list(tmp_path.glob("*/catalog.sqlite"))
    with pytest.raises(ams.AMSError, match="password authentication failed") as caught:
        move_to_postgres(tmp_path / "c", postgres.replace("pg-s3cret", "wr0ng"))
    assert "wr0ng" not in str(caught.value) and "\n" not in str(caught.value)


def test_a_catalog_s_url_without_a_password_follows_the_umask(postgres, store, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "pg-s3cret")
    move_to_postgres(store, postgres.replace(":pg-s3cret", ""))
    (store / "plain").touch()
    assert (store / "catalog.json").stat().st_mode == (store / "plain").stat().st_mode


def test_tolerances_that_cannot_be_merged_leave_the_first(store_writer):
    absolute = replace(ORIGIN.tolerance, rtol=(0.0,), atol=(1.0,))
    for tolerance in (ORIGIN.tolerance, absolute):
        store_writer.register(replace(ORIGIN, tolerance=tolerance, run="a"))
    assert store_writer.domain("d").tolerance == ORIGIN.tolerance


def test_damage_inside_a_shard_is_noticed_and_a_rebuild_sets_it_aside(store_writer):
    path = commit(store_writer, numbered(0, 5000)).path
    commit(store_writer, numbered(5000, 5002))
    data = bytearray(path.read_bytes())
    data[data.index(np.float64(2500.5).tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(ams.AMSError, match=path.name):
        numbers(store_writer.root)
    assert rebuild(store_writer.root).dropped == 1
    assert numbers(store_writer.root) == [5000, 5001] and path.exists()
