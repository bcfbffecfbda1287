"""How much memory a domain's next round may take, for the job's request to its scheduler."""

import math

import psutil

from ams.domain.rows import PROVENANCE
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.model.network import Model
from ams_train.division import MAX_TRAINING_ROWS
from ams_train.fitting import widest_next
from ams_train.soap import arena_bytes
from ams_train.sources import most_rows

_MIB = 1 << 20
_LOADED_BYTES: int = psutil.Process().memory_info().rss  # of Python and the libraries
# The code that a first round pages in, a shard while it is read, and the order of the batches.
_FIXED_BYTES = 160 * _MIB
# How many copies exist at once. benchmarks/training_memory.py checks the sum against real peaks.
_ROW_COPIES, _HIDDEN_COPIES, _ARENA_COPIES = 5, 4, 6
_MARGIN = 1.25  # a scheduler kills a job that exceeds its request
_STEP = 256 * _MIB  # a higher estimate replaces the running trainer, which should be rare


def round_bytes(schema: Schema, tolerance: Tolerance, parent: Model | None) -> int:
    """A bound on the resident memory of the job, however many rows the store gains."""
    widths = widest_next(schema, parent)
    row = 8 * (schema.n_inputs + schema.n_outputs) + PROVENANCE.itemsize
    planned = (
        _ARENA_COPIES * arena_bytes(widths)
        + _ROW_COPIES * row * (most_rows(tolerance) + MAX_TRAINING_ROWS)
        + _HIDDEN_COPIES * 8 * widths[1] * MAX_TRAINING_ROWS
    )
    return math.ceil(_MARGIN * (_LOADED_BYTES + _FIXED_BYTES + planned) / _STEP) * _STEP
