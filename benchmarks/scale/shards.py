"""A store of 1,000 shards and one of 10,000, with at most 256 open files."""

import itertools
import resource
import statistics
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np
from common import (
    Figures,
    compare,
    milliseconds,
    new_store,
    options,
    resting_orchestrator,
    shard,
    stored_rows,
    stream,
)

import ams
from ams.store.catalog import EntryType
from ams.store.writer import StoreWriter
from ams_orchestrator.retention import apply_retention
from ams_train.sources import read_training_data

OPEN_FILES = 256
SHARD_ROWS = 100
_sequence = itertools.count(1)


def fill(store_writer: StoreWriter, shards: int) -> None:
    for start in range(0, shards, 100):
        count = min(100, shards - start)
        store_writer.commit_shards([shard("d", next(_sequence), SHARD_ROWS) for _ in range(count)])


def measure(store_writer: StoreWriter) -> Figures:
    """The store ends with as many shards as it began with."""
    store, orchestrator, rows = ams.Store(store_writer.root), resting_orchestrator(store_writer), 0
    held = stored_rows(store_writer)

    def newest() -> None:
        with store_writer.catalog.reading() as catalog:
            catalog.latest("d", EntryType.CANDIDATES)

    def read_all() -> None:
        nonlocal rows
        rows = sum(len(inputs) for inputs, _ in store.batches("d"))

    steps = {"commit a shard": [], "orchestrator's survey": [], "retention deletes a shard": []}
    orchestrator.schedule_rounds()
    for _ in range(20):
        new = shard("d", next(_sequence), SHARD_ROWS)
        limit = held * new.rows.nbytes // SHARD_ROWS
        works = (
            partial(store_writer.commit_shard, new),
            orchestrator.schedule_rounds,
            partial(apply_retention, store_writer, "d", next(_sequence), limit),
        )
        for times, work in zip(steps.values(), works, strict=True):
            times.append(milliseconds(work))
    last = [store.entries("d")[-1].version]
    figures = {name: statistics.median(times) for name, times in steps.items()} | {
        "find the newest shard": milliseconds(newest, 20),
        "read one shard by its version": milliseconds(lambda: store.read("d", versions=last), 5),
        "start of training: choose and read rows": milliseconds(
            lambda: read_training_data(store_writer, stream("d"), np.random.default_rng(0))
        ),
        "list every shard": milliseconds(lambda: store.entries("d"), 3),
        "read every shard": milliseconds(read_all),
    }
    if rows != held:
        sys.exit(f"read {rows} rows of {held}")
    return {f"{name}, ms": value for name, value in figures.items()}


def main() -> None:
    sizes, repeats = options(__doc__, 1000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    with ExitStack() as stack:
        archives = [stack.enter_context(new_store(["d"])) for _ in sizes]
        for store_writer, size in zip(archives, sizes, strict=True):
            fill(store_writer, size)
        compare("Shards", sizes, [list(map(measure, archives)) for _ in range(repeats)])


if __name__ == "__main__":
    main()
