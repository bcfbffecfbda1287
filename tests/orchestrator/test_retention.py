"""Retention after a round that had more shards than it reads."""

import numpy as np

import ams
from ams.store.maintenance import remove_domain
from ams.store.shard import Shard
from ams_orchestrator.retention import apply_retention
from ams_train import sources
from support import numbered, stream_of

ORIGIN = stream_of(numbered(0, 1))


def add_shards(store_writer, start, stop):
    store_writer.register(ORIGIN)
    store_writer.commit_shards([Shard(ORIGIN, numbered(n, n + 1)) for n in range(start, stop)])


def test_shards_that_training_skipped_are_kept(store_writer, monkeypatch, caplog):
    monkeypatch.setattr(sources, "_MAX_SHARDS", 6)
    read = set()
    for start in (0, 20):
        add_shards(store_writer, start, start + 20)
        found = sources.read_training_data(store_writer, ORIGIN, np.random.default_rng(0))
        sources.save_selection(store_writer, ORIGIN, found.rows, found.through)
        read |= set(found.rows.inputs[:, 0])
    assert apply_retention(store_writer, "d", 40, 1) == len(read) == 12
    assert set(ams.Store(store_writer.root).read("d")[0][:, 0]) == set(range(40)) - read
    assert "28 shards that training has skipped" in caplog.text

    remove_domain(store_writer, "d")
    add_shards(store_writer, 0, 5)
    assert apply_retention(store_writer, "d", 5, 1) == 5
