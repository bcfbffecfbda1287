"""Estimates the peak memory of a domain's next round, for the job's request to its scheduler."""

import math

import psutil

from ams.data.rows import PROVENANCE
from ams.model.network import Model
from ams_train.data_split import TrainingTask
from ams_train.sizing import (
    LEAST_TRAINING_ROWS,
    choose_architecture,
    max_training_rows,
    torch_device,
)
from ams_train.soap import optimizer_bytes
from ams_train.sources import max_new_rows

_MIB = 1 << 20
_LOADED_BYTES: int = psutil.Process().memory_info().rss  # of Python and the libraries
# The code that a first round pages in, a shard while it is read, and the order of the batches.
_FIXED_BYTES = 160 * _MIB
# How many copies exist at once. benchmarks/training_memory.py checks the sum against real peaks.
_ROW_COPIES, _HIDDEN_COPIES, _OPTIMIZER_COPIES = 5, 4, 6
# Of torch itself, by device. That for a GPU is a generous guess at its libraries on the host.
_TORCH_BYTES = {"cpu": 512 * _MIB, "cuda": 4096 * _MIB}
_MARGIN = 1.25  # a scheduler kills a job that exceeds its request
_STEP = 256 * _MIB  # a higher estimate replaces the running trainer, which should be rare


def round_bytes(task: TrainingTask, model: Model) -> int:
    """A bound on the job's resident memory in the round after `model`, for any size of store."""
    schema, budget = task.schema, task.budget
    training_rows = max_training_rows(schema, budget.seconds_per_row)
    architecture = choose_architecture(schema, model, training_rows, budget, hard=True)
    row = 8 * (schema.n_inputs + schema.n_outputs) + PROVENANCE.itemsize
    planned = (
        _OPTIMIZER_COPIES * architecture.members * optimizer_bytes(architecture.widths)
        + _ROW_COPIES * row * (max_new_rows(schema, task.tolerance) + training_rows)
        + _HIDDEN_COPIES * 8 * architecture.widths[1] * LEAST_TRAINING_ROWS
        + _TORCH_BYTES.get(torch_device(architecture, budget) or "", 0)
    )
    return math.ceil(_MARGIN * (_LOADED_BYTES + _FIXED_BYTES + planned) / _STEP) * _STEP
