"""What the catalog keeps and asks must not grow with the store's history, or with each producer."""

import math
from dataclasses import fields, replace

import numpy as np
import pytest
import sqlalchemy as sql

import ams
from ams.core.binding import BET_SIZES, TIMING_SUMS
from ams.data.stats import ERROR_BINS, SUMMED_LISTS, Stats, WorstAudit
from ams.store import tables
from ams.store.database import open_database
from ams.store.maintenance import move_to_postgres, remove_domain
from ams.store.shard import Shard
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.messages import Report
from support import drain, numbered, statements, stream_of

ORIGIN = stream_of(numbered(0, 1))


@pytest.fixture(params=["sqlite", "postgres"])
def store_writer(request, store):
    if request.param == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    store_writer = StoreWriter(store)
    store_writer.register(ORIGIN)
    return store_writer


def id_records(store_writer):
    with open_database(store_writer.root).begin(write=False) as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(tables.frames))


def test_ids_in_any_order_are_known_exactly_and_end_as_one_record_for_each_producer(store_writer):
    numbers = [*range(40), 2**63 - 2, 2**63 - 1]
    ids = [FrameId(producer * 32, number) for producer in "abc" for number in numbers]
    added = set()
    for batch in np.array_split(np.random.default_rng(0).permutation(len(ids)), 12):
        again = sorted(added)[::7]
        with store_writer.catalog.writing() as catalog:
            catalog.add_frames([*again, *(ids[index] for index in batch)])
            added |= {ids[index] for index in batch}
            assert catalog.known_frames(ids) == added
            assert catalog.known_frames(ids[5:9]) == added.intersection(ids[5:9])
    assert id_records(store_writer) == 6  # the highest two numbers stand apart


@pytest.mark.parametrize("store_writer", ["sqlite"], indirect=True)
def test_a_ranks_reports_leave_no_gaps_among_its_ids(store_writer, monkeypatch):
    monkeypatch.setenv("AMS_STORE", str(store_writer.root))
    with ams.Executor("d", rtol=1e-3):  # keeps the process one producer
        for _ in range(5):
            with ams.Executor("d", rtol=1e-3) as executor:  # which sends its rows and a report
                executor.execute(lambda *_: None, [np.ones((1, 2))], outs=[np.ones(1)])
    assert drain(store_writer.root).rows["d"] == 5 and id_records(store_writer) == 1


def test_a_batch_from_a_thousand_producers_takes_few_statements(store_writer):
    producers = [f"{n:032x}" for n in range(1000)]
    for sequence in (1, 2):
        ids = [FrameId(producer, sequence) for producer in producers]
        with statements() as asked:
            store_writer.commit_shard(Shard(ORIGIN, numbered(0, 1000), dict.fromkeys(ids, 1)))
            with store_writer.catalog.writing() as catalog:
                catalog.add_reports(Report(id, ORIGIN, Stats(rows=sequence)) for id in ids)
        assert len(asked) < 40
    with statements() as asked, store_writer.catalog.reading() as catalog:
        assert catalog.stats()["d"].rows == 2000
    assert not any("reports" in statement for statement in asked)


def test_shards_share_a_transaction_and_none_repeats_a_frame_of_another(store_writer):
    def shard(*numbers):
        rows = numbered(0, 9)[np.array(numbers)]
        return Shard(ORIGIN, rows, {FrameId("a" * 32, n): 1 for n in numbers})

    with statements() as asked:
        assert len(store_writer.commit_shards([shard(0), shard(1), shard(2)])) == 3
    assert sum("BEGIN" in each or "advisory" in each for each in asked) == 1
    store_writer.commit_shards([shard(2, 3), shard(3, 4), shard(4, 5), shard(1)])
    assert sorted(ams.Store(store_writer.root).read("d")[0][:, 0]) == list(range(6))
    assert len(list(store_writer.root.glob("candidates/*/*"))) == len(
        ams.Store(store_writer.root).entries()
    )


def increase(random, step):
    """Something in every count, so that a new one cannot be left out of the sums."""
    stats = Stats(
        penalties=random.random(len(BET_SIZES)).tolist(),
        checks={f"{step:03}": tuple(random.integers(9, size=3).tolist())},
        errors=random.integers(9, size=(2, ERROR_BINS)).tolist(),
        models=[step],
        withdrawn=[step // 3],
        worst_audit=WorstAudit(random.random(), 0, 1.0, 2.0, [3.0]),
        bias_sums=random.normal(size=2).tolist(),
        bias_variances=random.random(2).tolist(),
        magnitude_sums=random.random(2).tolist(),
        timing_sums=random.random(TIMING_SUMS).tolist(),
    )
    for name in (item.name for item in fields(Stats)):
        if type(value := getattr(stats, name)) in (int, float):
            setattr(stats, name, type(value)(1 + 9 * random.random()))
        assert getattr(stats, name), name
    return stats


def assert_same(ours, theirs):
    for name in (item.name for item in fields(Stats)):
        if type(theirs[name]) is float or name in SUMMED_LISTS:
            assert ours[name] == pytest.approx(theirs[name], rel=1e-12), name
        else:
            assert ours[name] == theirs[name], name


def test_the_totals_are_the_sums_of_each_processs_last_report(store_writer):
    random, sent, last = np.random.default_rng(0), [], {}
    for step in range(1, 61):
        process = "abcde"[random.integers(5)]
        stats = increase(random, math.ceil(step / 6))
        stats.merge(last.get(process, Stats()))
        last[process] = stats
        stream = replace(ORIGIN, run="first" if process in "ab" else "second")
        sent.append(Report(FrameId(process * 32, step), stream, stats))
    order = np.argsort(np.arange(60) + 15 * random.random(60))
    for batch in [*np.array_split(order, 12), order[-20:]]:
        with store_writer.catalog.writing() as catalog:
            catalog.add_reports(sent[index] for index in batch)

    for run, processes in [("first", "ab"), ("second", "cde"), (None, "abcde")]:
        wanted = Stats()
        for process in processes:
            wanted.merge(last[process])
        with store_writer.catalog.reading() as catalog:
            assert_same(catalog.stats(run)["d"], wanted)
    remove_domain(store_writer, "d")
    with store_writer.catalog.reading() as catalog:
        assert catalog.stats() == {}
