"""Notices that Slurm has started a step's tasks as separate MPI worlds."""

import ctypes
import logging
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

# A launcher names a file in this variable, and fails the job if a rank has made that file.
SPLIT_WORLD_VARIABLE = "AMS_SPLIT_WORLD_FILE"
_MPICH_WORLD = 0x44000000  # MPI_COMM_WORLD in MPICH and the libraries that share its ABI


@cache
def check_world(ranks: int, rank: int) -> None:
    """`ranks` is the size that the innermost launcher states."""
    if ranks < 2 or os.environ.get("SLURM_STEP_NUM_TASKS") != str(ranks) or _world_size() != 1:
        return
    if rank == 0:
        log.warning(
            "Slurm has started %d tasks, but each is an MPI world of its own; Open MPI needs "
            "`srun --mpi=pmix`, and MPICH `srun --mpi=pmi2` (or set SLURM_MPI_TYPE)",
            ranks,
        )
    if mark := os.environ.get(SPLIT_WORLD_VARIABLE):
        with suppress(OSError):
            Path(mark).touch()


def _world_size() -> int | None:
    """None unless the process has an MPI that is running."""
    if mpi := sys.modules.get("mpi4py.MPI"):
        return mpi.COMM_WORLD.size if mpi.Is_initialized() and not mpi.Is_finalized() else None
    process, started, ended, size = ctypes.CDLL(None), *(ctypes.c_int() for _ in range(3))
    if not hasattr(process, "PMPI_Initialized"):
        return None
    process.PMPI_Initialized(ctypes.byref(started))
    process.PMPI_Finalized(ctypes.byref(ended))
    if not started or ended:
        return None
    if hasattr(process, "ompi_mpi_comm_world"):
        process.PMPI_Comm_size(process.ompi_mpi_comm_world, ctypes.byref(size))
    elif hasattr(process, "MPII_Version_string") or hasattr(process, "MPIR_Dup_fn"):
        process.PMPI_Comm_size(_MPICH_WORLD, ctypes.byref(size))
    return size.value or None
