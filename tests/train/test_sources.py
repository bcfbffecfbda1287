import numpy as np

from ams.data.rows import Rows
from ams.store.catalog import Entry, EntryType
from ams.store.shard import Shard
from ams.transport.frame import FrameId
from ams_train import sources
from ams_train.selection import hold_out
from support import commit, numbered, stream_of


def test_a_round_lists_and_opens_only_a_spread_of_many_shards(store_writer, monkeypatch):
    stream, made = stream_of(numbered(0, 1)), []
    store_writer.register(stream)
    store_writer.commit_shard(Shard(stream, numbered(0, 1)), EntryType.DATA)
    store_writer.commit_shards([Shard(stream, numbered(n, n + 1)) for n in range(1, 23)])
    monkeypatch.setattr(sources, "_MAX_SHARDS", 6)
    monkeypatch.setattr("ams.store.catalog.Entry", lambda *a: made.append(a) or Entry(*a))
    found = sources.read_training_data(store_writer, stream, np.random.default_rng(0))
    assert found.rows.inputs[:, 0].tolist() == [0, 6, 13, 20, 21, 22]
    assert found.through == {"candidates": 22, "data": 1}
    assert sum(type is EntryType.CANDIDATES for _, type, *_ in made) == 5


def held_out(store_writer, rows):
    found = sources.read_training_data(store_writer, stream_of(rows), np.random.default_rng(0))
    return hold_out(found.rows, 100, 0, 0, np.random.default_rng(0)).held_out.inputs[:, 0]


def test_the_newest_rows_are_those_stored_last_whatever_the_clock_says(store_writer):
    ahead, later = numbered(0, 1000), numbered(1000, 2000)
    ahead.provenance["call"] += 3600 * 10**9
    later.provenance["call"][500:] -= 2**40  # and it steps back within a frame
    commit(store_writer, ahead)
    commit(store_writer, later)
    assert sorted(held_out(store_writer, later)) == list(range(1900, 2000))


def test_the_newest_rows_come_from_all_ranks(store_writer):
    ranks = [numbered(1000 * rank, 1000 * rank + 1000) for rank in range(4)]
    for rank, rows in enumerate(ranks):
        rows.provenance["call"] += rank * 10**9
    frames = {FrameId(f"{rank:032}", 1): 1000 for rank in range(4)}
    store_writer.register(stream_of(rows))
    store_writer.commit_shard(Shard(stream_of(rows), Rows.concatenate(ranks), frames))
    newest = held_out(store_writer, rows)
    assert np.bincount((newest // 1000).astype(int)).tolist() == [100] * 4
    assert (newest % 1000 >= 900).all()
