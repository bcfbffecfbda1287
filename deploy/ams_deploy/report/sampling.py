"""Samples a run's stored rows, grouped by the reason for which the physics computed them."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from ams.arrays import Array
from ams.data.rows import Reason
from ams.errors import FormatError
from ams.store.catalog import Entry
from ams.store.shard import open_hdf5

_SHARDS = 48
_ROWS_SEEN = 50_000  # in each shard
_ROWS_KEPT, _VALUES_KEPT = 3000, 500_000  # for each reason
_SLACK_SECONDS = 1.0
_DRAIN_SECONDS = 60.0


def sample_inputs(
    shards: list[Entry], columns: int, began: float, ended: float
) -> dict[Reason, Array]:
    """Inputs from calls between these times. Each reason has its own quota, so rare ones show."""
    later = [shard for shard in shards if shard.created >= began]
    during = [shard for shard in later if shard.created <= ended + _DRAIN_SECONDS] or later
    picks = np.linspace(0, len(during) - 1, min(len(during), _SHARDS)).round().astype(int)
    span = (began - _SLACK_SECONDS, ended + _SLACK_SECONDS)
    found = {during[pick].path: _rows_by_reason(during[pick].path, *span) for pick in picks}

    quota, random = min(_ROWS_KEPT, _VALUES_KEPT // columns), np.random.default_rng(0)
    parts: dict[Reason, list[Array]] = defaultdict(list)
    for reason in Reason:
        held = {path: rows[reason] for path, rows in found.items() if reason in rows}
        share = min(1.0, quota / max(1, sum(map(len, held.values()))))
        for path, rows in held.items():
            if len(kept := rows[random.random(len(rows)) < share]):
                with suppress(FormatError), open_hdf5(path) as file:
                    parts[reason].append(file["inputs"][kept].astype(float))
    return {reason: np.concatenate(arrays) for reason, arrays in parts.items()}


def _rows_by_reason(path: Path, began: float, ended: float) -> dict[Reason, Array]:
    with suppress(FormatError), open_hdf5(path) as file:  # a run may just have deleted it
        step = 1 + len(file["provenance"]) // _ROWS_SEEN
        provenance = file["provenance"][::step]
        during = (began <= provenance["call"] / 1e9) & (provenance["call"] / 1e9 <= ended)
        wanted = (reason for reason in Reason if reason is not Reason.IMPORTED)
        return {
            each: step * np.flatnonzero(during & (provenance["reason"] == each)) for each in wanted
        }
    return {}
