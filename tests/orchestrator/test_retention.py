"""Retention after a round that had more shards than it reads."""

import numpy as np

import ams
from ams.store.maintenance import remove_domain
from ams.store.shard import Shard
from ams_orchestrator.retention import apply_retention
from ams_train import sources
from support import numbered, origin_of

ORIGIN = origin_of(numbered(0, 1))


def add_shards(archive, start, stop):
    archive.register(ORIGIN)
    archive.commit_shards([Shard(ORIGIN, numbered(n, n + 1)) for n in range(start, stop)])


def test_shards_that_training_skipped_are_kept(archive, monkeypatch, caplog):
    monkeypatch.setattr(sources, "_MAX_SHARDS", 6)
    read = set()
    for start in (0, 20):
        add_shards(archive, start, start + 20)
        found = sources.read_training_data(archive, ORIGIN, np.random.default_rng(0))
        sources.save_selection(archive, ORIGIN, found.rows, found.through)
        read |= set(found.rows.inputs[:, 0])
    assert apply_retention(archive, "d", 40, 1) == len(read) == 12
    assert set(ams.Store(archive.root).read("d")[0][:, 0]) == set(range(40)) - read
    assert "28 shards that training has skipped" in caplog.text

    remove_domain(archive, "d")
    add_shards(archive, 0, 5)
    assert apply_retention(archive, "d", 5, 1) == 5
