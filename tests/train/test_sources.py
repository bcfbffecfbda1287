import numpy as np

from ams.store.catalog import Entry, EntryType
from ams.store.shard import Shard
from ams_train import sources
from support import numbered, origin_of


def test_a_round_lists_and_opens_only_a_spread_of_many_shards(archive, monkeypatch):
    origin, made = origin_of(numbered(0, 1)), []
    archive.register(origin)
    archive.commit_shard(Shard(origin, numbered(0, 1)), EntryType.DATA)
    archive.commit_shards([Shard(origin, numbered(n, n + 1)) for n in range(1, 23)])
    monkeypatch.setattr(sources, "_MAX_SHARDS", 6)
    monkeypatch.setattr("ams.store.catalog.Entry", lambda *a: made.append(a) or Entry(*a))
    found = sources.gather(archive, origin, np.random.default_rng(0))
    assert found.rows.inputs[:, 0].tolist() == [0, 6, 13, 20, 21, 22]
    assert found.through == {"candidates": 22, "data": 1}
    assert sum(type is EntryType.CANDIDATES for _, type, *_ in made) == 5
