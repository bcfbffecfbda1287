"""Orders stored rows by their shards' versions, since the ranks' clocks cannot be trusted."""

import numpy as np

from ams.arrays import Array
from ams.store.shard import Shard

# The trainer's stamps of two calls in a row differ by this much. Calls of different processes that
# count as simultaneous differ by less.
STAMP_STEP = 1024


def call_stamps(shard: Shard, after: int) -> Array:
    """New `call` stamps for a shard's rows: later than `after`, and otherwise near its clock.

    The shard's processes count as concurrent. Each one's calls keep their order and are spread
    evenly over the same span, so that the newest rows come from all of them.
    """
    clock = shard.rows.provenance["call"]
    producers = np.zeros(len(clock), int)
    if shard.frames:
        numbers = np.unique([id.producer for id in shard.frames], return_inverse=True)[1]
        producers = np.repeat(numbers, list(shard.frames.values()))
    order = np.argsort(producers, kind="stable")
    producer, times = producers[order], clock[order]
    firsts = np.diff(producer, prepend=-1) != 0
    calls = np.cumsum(firsts | (np.diff(times, prepend=times[:1]) != 0))
    group = np.cumsum(firsts) - 1
    position = calls - calls[firsts][group] + 1  # among its producer's calls, from 1
    counts = np.maximum.reduceat(position, np.flatnonzero(firsts))
    slots = -(-position * counts.max() // counts[group])

    start = max(after, int(clock.min())) // STAMP_STEP
    stamps = np.empty(len(clock), np.int64)
    stamps[order] = (start + slots) * STAMP_STEP + producer % STAMP_STEP
    return stamps
