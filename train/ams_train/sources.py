"""Reads a round's rows from the store in bounded time and memory, and saves its selection."""

import logging
from dataclasses import dataclass

import numpy as np

from ams.data.rows import Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.errors import FormatError
from ams.store.catalog import Entry, EntryType
from ams.store.shard import Shard, read_shard
from ams.store.training import SELECTED_THROUGH, held_out_rows, is_selection
from ams.store.writer import StoreWriter
from ams.transport.messages import StreamHeader
from ams_train.ordering import call_stamps
from ams_train.selection import RARE, repeats

log = logging.getLogger("ams.train")

_MAX_NEW_ROWS, _MAX_NEW_VALUES = 100_000, 1 << 23
_MAX_SHARDS = 200
_MAX_ROWS_READ = 3_000_000


@dataclass(frozen=True)
class TrainingData:
    """The last round's selection, followed by a sample of the rows stored since."""

    rows: Rows | None
    new: int  # how many of the rows, at the end, are not from the selection
    through: dict[str, int]  # the highest version read, for each entry type


def max_new_rows(schema: Schema, tolerance: Tolerance) -> int:
    """Roughly the largest number of new rows that a round reads."""
    fitting = _MAX_NEW_VALUES // (schema.n_inputs + schema.n_outputs)
    return max(min(_MAX_NEW_ROWS, fitting), 10 * held_out_rows(tolerance.risk))


def read_training_data(
    store: StoreWriter, stream: StreamHeader, random: np.random.Generator
) -> TrainingData:
    with store.catalog.reading() as catalog:
        data = catalog.entries(stream.domain, EntryType.DATA)
    through: dict[str, int] = {EntryType.CANDIDATES: 0, EntryType.DATA: 0}
    selections = [entry for entry in data if is_selection(entry)][-1:]
    if old := _read(selections, 1, random):
        through = selections[0].metadata[SELECTED_THROUGH]
    added = [e for e in data if e.version > through[EntryType.DATA] and not is_selection(e)]
    sizes = {(entry.type, entry.version): entry.rows for entry in added}
    with store.catalog.reading() as catalog:
        fresh = catalog.row_counts(
            stream.domain, EntryType.CANDIDATES, through[EntryType.CANDIDATES]
        )
        sizes |= {(EntryType.CANDIDATES, version): rows for version, rows in fresh.items()}
        chosen = _choose_shards(list(sizes), sum(sizes.values()))
        entries = [
            entry
            for type in (EntryType.DATA, EntryType.CANDIDATES)
            for entry in catalog.entries_by_version(
                stream.domain, type, [v for t, v in chosen if t is type]
            )
        ]
    through = through | dict(list(sizes))
    if skipped := fresh.keys() - {v for t, v in chosen if t is EntryType.CANDIDATES}:
        with store.catalog.writing() as catalog:  # so that retention keeps them
            catalog.add_skipped(stream.domain, skipped)

    assert stream.tolerance
    budget = max_new_rows(stream.schema, stream.tolerance)
    share = budget / max(1, sum(entry.rows for entry in entries))
    new = _read(entries, share, random, int(old[0].provenance["call"].max()) if old else 0)
    return TrainingData(
        Rows.concatenate(old + new) if old or new else None, sum(map(len, new)), through
    )


def save_selection(
    store: StoreWriter, stream: StreamHeader, rows: Rows, through: dict[str, int]
) -> None:
    """Replace the trainer's `data` entry, from which the next round starts."""
    latest = store.commit_shard(
        Shard(stream, rows, {}, {SELECTED_THROUGH: through}), EntryType.DATA
    )
    with store.catalog.writing() as catalog:
        selections = filter(is_selection, catalog.entries(stream.domain, EntryType.DATA))
        stale = [entry for entry in selections if latest and entry.version < latest.version]
        for entry in stale:
            catalog.remove_entry(entry)
    for entry in stale:
        entry.path.unlink(missing_ok=True)


def _choose_shards(shards: list[tuple[EntryType, int]], rows: int) -> list[tuple[EntryType, int]]:
    """All shards, or if they are too many, the newest and an evenly spaced sample of the rest."""
    count = max(4, min(_MAX_SHARDS, len(shards) * _MAX_ROWS_READ // max(1, rows)))
    if len(shards) <= count:
        return shards
    newest = count // 2
    spaced = np.linspace(0, len(shards) - newest, count - newest, endpoint=False, dtype=int)
    return [shards[index] for index in spaced] + shards[-newest:]


def _read(
    entries: list[Entry], share: float, random: np.random.Generator, after: int | None = None
) -> list[Rows]:
    """Read a random `share` of the shards' rows, so that drawn rows stay a fair sample.

    Where most rows are repeats, unique rows get a higher chance, or too few would be read. With
    `after`, the calls get new stamps: later than that, and in the order of the entries.
    """
    parts = []
    for entry in entries:
        try:
            shard = read_shard(entry.path)
        except FormatError as error:
            log.warning("%s: training goes on without a shard: %s", entry.domain, error)
            continue
        rows = shard.rows
        if after is not None:
            rows.provenance["call"] = call_stamps(shard, after)
            after = int(rows.provenance["call"].max())
        if share < 1:
            repeated = repeats(rows)
            chances = np.where(repeated, share, share / max(RARE, 1 - repeated.mean()))
            rows = rows[random.random(len(rows)) < chances]
        parts.append(Rows(rows.inputs.astype(float), rows.outputs.astype(float), rows.provenance))
    return parts
