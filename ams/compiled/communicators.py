"""The host's MPI communicator, from the integer that Fortran knows it by."""

import sys
from typing import TYPE_CHECKING

from ams.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


def from_handle(handle: int) -> "Comm":
    """MPI stays the host's: mpi4py neither starts nor ends it, nor keeps its error handlers."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=False, errors="default")
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"a distributed executor needs mpi4py, for the program's own MPI library: {error}"
        ) from None
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise InputError(
            "MPI is not running: call MPI_Init first. If the program has, then mpi4py uses "
            f"another MPI library ({MPI.get_vendor()[0]}); build it with the program's mpicc"
        )

    # Which of these two hears of a bad handle depends on MPI's version. Either would abort.
    handlers = [(comm, comm.Get_errhandler()) for comm in (MPI.COMM_WORLD, MPI.COMM_SELF)]
    for comm, _ in handlers:
        comm.Set_errhandler(MPI.ERRORS_RETURN)
    try:
        found = MPI.Comm.f2py(handle)
        found.Get_rank()
        return found
    except MPI.Exception:
        raise InputError(f"{handle} is not a communicator; pass MPI_Comm_c2f(comm)") from None
    finally:
        for comm, handler in handlers:
            comm.Set_errhandler(handler)
            handler.Free()
