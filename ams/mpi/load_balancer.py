"""Shares the physics of a call evenly among the ranks of an MPI communicator.

Every step begins with the same small all-gather, so ranks that take different paths through a call
stay in step. A rank that needs no more physics says so, and helps the others until all have.
"""

import logging
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ams.arrays import Array
from ams.errors import AMSError, InputError
from ams.mpi.shares import transfers

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

log = logging.getLogger(__name__)

Compute = Callable[[list[Array]], None]  # runs the physics in place, on all the fields of a call

_WORDS = 4  # in each all-gather; the first says that a rank has failed


def check_communicator(comm: Any) -> "Intracomm":
    """Return `comm` if it is a usable communicator of mpi4py."""
    mpi = sys.modules.get("mpi4py.MPI")  # importing it would start MPI
    if not (mpi and isinstance(comm, mpi.Comm)):
        raise InputError(f"comm must be a communicator of mpi4py, but is {type(comm).__name__}")
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise InputError("comm cannot be used, since MPI is not running")
    if comm == mpi.COMM_NULL or comm.Is_inter():
        raise InputError("comm must be an intracommunicator that holds this rank")
    communicator: Intracomm = mpi.Intracomm(comm)
    return communicator


class LoadBalancer:
    """One rank's side of the collectives of balanced calls. All ranks must make each call."""

    def __init__(self, domain: str, comm: "Intracomm") -> None:
        self._domain, self._comm = domain, comm.Dup()  # apart from the application's collectives
        self._mpi = sys.modules["mpi4py.MPI"]
        self._lock = threading.Lock()
        self._expected = False  # whether the other ranks wait for this one in an all-gather
        self._empty: list[Array] = []
        self._alike, self._warned = True, False

    @contextmanager
    def call(self) -> Iterator[None]:
        """If anything is raised in here, the other ranks raise too, and none is left waiting."""
        with self._lock:
            self._expected = True
            try:
                yield
            except BaseException:
                if self._expected:
                    self._allgather_with_status(1)
                raise

    def begin(self, fields: list[Array], model: int, withdrawn: bool) -> tuple[set[int], bool]:
        """Return the models that the ranks could use, and whether any has withdrawn its last."""
        self._empty = [field[:0].copy() for field in fields]
        layout = repr([(field.shape, field.dtype.str) for field in self._empty])
        layouts, models, withdrawals = self._allgather(
            zlib.crc32(layout.encode()), model, withdrawn
        )
        self._alike = bool((layouts == layouts[0]).all())
        if not (self._alike or self._warned):
            self._warned = True
            log.warning(
                "%s: rows stay on their ranks, since the fields of rank %d differ from those of "
                "rank 0 in width or dtype",
                *(self._domain, np.argmax(layouts != layouts[0])),
            )
        return set(models.tolist()), bool(withdrawals.any())

    def share(self, fields: list[Array], written: int, compute: Compute) -> None:
        """Have these rows, and those that the other ranks bring, computed by all.

        The physics writes to `fields[written:]`, which change only if it succeeds everywhere.
        """
        counts = self._allgather(len(fields[0]))[0]
        if not counts.any():
            self._expected = False
            return
        moving = self._alike and counts.max() - counts.min() > 1
        sent, received = transfers(counts, self._comm.rank) if moving else (0 * counts, 0 * counts)
        kept = len(fields[0]) - int(sent.sum())
        moved = [field[kept:] for field in fields]
        if moving:
            moved = self._exchange(moved, sent, received)
        batch = [
            np.concatenate([field[:kept], received_rows], dtype=field.dtype)
            for field, received_rows in zip(fields, moved, strict=True)
        ]
        if len(batch[0]):
            compute(batch)
        self._allgather()
        answers = [field[kept:] for field in batch[written:]]
        if moving:
            answers = self._exchange(answers, received, sent)
        for field, here, away in zip(fields[written:], batch[written:], answers, strict=True):
            field[:kept], field[kept:] = here[:kept], away

    def help(self, written: int, compute: Compute) -> None:
        """Compute for the other ranks until none has rows left."""
        while self._expected:
            self.share(self._empty, written, compute)

    def close(self) -> None:
        if not self._mpi.Is_finalized():
            self._comm.Free()

    def _allgather(self, *words: int) -> Array:
        """All-gather some integers, as `[words, ranks]`. It raises if any rank has failed."""
        gathered = self._allgather_with_status(0, *words)
        if gathered[0].any():
            self._expected = False
            raise AMSError(
                f"{self._domain}: the call failed on rank {gathered[0].argmax()}, which has the "
                "reason; the fields are unchanged"
            )
        return gathered[1:]

    def _allgather_with_status(self, *words: int) -> Array:
        ours, gathered = np.zeros(_WORDS, np.int64), np.empty((self._comm.size, _WORDS), np.int64)
        ours[: len(words)] = words
        self._comm.Allgather(ours, gathered)
        return gathered.T

    def _exchange(self, fields: list[Array], sent: Array, received: Array) -> list[Array]:
        row = np.dtype([(str(i), field.dtype, field.shape[1:]) for i, field in enumerate(fields)])
        outgoing, incoming = np.empty(sent.sum(), row), np.empty(received.sum(), row)
        for i, field in enumerate(fields):
            outgoing[str(i)] = field
        unit = self._mpi.BYTE.Create_contiguous(row.itemsize).Commit()  # counts may be 32 bits
        self._comm.Alltoallv(
            [outgoing.view(np.uint8), sent, unit], [incoming.view(np.uint8), received, unit]
        )
        unit.Free()
        return [incoming[str(i)] for i in range(len(fields))]
