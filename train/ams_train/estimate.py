"""How much memory a domain's next round may take, for the job's request to its scheduler."""

import math

import psutil

from ams.domain.rows import PROVENANCE
from ams.model.network import Model
from ams_train.division import Task
from ams_train.sizing import LEAST_TRAINING_ROWS, choose_design, most_training_rows, torch_device
from ams_train.soap import arena_bytes
from ams_train.sources import most_rows

_MIB = 1 << 20
_LOADED_BYTES: int = psutil.Process().memory_info().rss  # of Python and the libraries
# The code that a first round pages in, a shard while it is read, and the order of the batches.
_FIXED_BYTES = 160 * _MIB
# How many copies exist at once. benchmarks/training_memory.py checks the sum against real peaks.
_ROW_COPIES, _HIDDEN_COPIES, _ARENA_COPIES = 5, 4, 6
# Of torch itself, by device. That for a GPU is a generous guess at its libraries on the host.
_TORCH_BYTES = {"cpu": 512 * _MIB, "cuda": 4096 * _MIB}
_MARGIN = 1.25  # a scheduler kills a job that exceeds its request
_STEP = 256 * _MIB  # a higher estimate replaces the running trainer, which should be rare


def round_bytes(task: Task, model: Model) -> int:
    """A bound on the job's resident memory in the round after `model`, whatever the store gains."""
    schema, budget = task.schema, task.budget
    training_rows = most_training_rows(schema, budget.seconds_per_row)
    design = choose_design(schema, model, training_rows, budget, hard=True)
    row = 8 * (schema.n_inputs + schema.n_outputs) + PROVENANCE.itemsize
    planned = (
        _ARENA_COPIES * design.members * arena_bytes(design.widths)
        + _ROW_COPIES * row * (most_rows(schema, task.tolerance) + training_rows)
        + _HIDDEN_COPIES * 8 * design.widths[1] * LEAST_TRAINING_ROWS
        + _TORCH_BYTES.get(torch_device(design, budget) or "", 0)
    )
    return math.ceil(_MARGIN * (_LOADED_BYTES + _FIXED_BYTES + planned) / _STEP) * _STEP
