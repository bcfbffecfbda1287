"""Checks what was installed: the kernel, MPI and the C library."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ams.compiled import install
from ams.errors import AMSError
from ams.model.backend import KERNELS, chosen_kernel
from ams_deploy.doctor.result import CheckResult, Severity
from ams_orchestrator.schedulers.local import mpi_launcher

_SECONDS = 60
# Without MPI_Init, which a site may forbid outside a job.
_MPI_PROBE = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
    "print(MPI.Get_library_version().strip('\\0'))"
)
# Asking for rank files makes the library load Python, as a torch model or a device would.
_C_PROGRAM = """#include <ams.h>
#include <stdio.h>
int main(void) {
    int failed = AMSInit() || AMSConfigureFSDatabase(AMS_HDF5, ".") || AMSFinalize();
    fputs(AMSGetLastError(), stderr);
    return failed;
}
"""


class _ProgramFailed(AMSError):
    """Raised when a program that a check ran has failed."""


def check_kernel() -> Iterator[CheckResult]:
    try:
        kernel = chosen_kernel()
    except AMSError as error:
        yield CheckResult(Severity.ERROR, str(error), "unset AMS_KERNEL")
        return
    if kernel != KERNELS[0]:
        yield CheckResult(
            Severity.WARNING, f"{kernel}, but {KERNELS[0]} is faster", "unset AMS_KERNEL"
        )
    else:
        yield CheckResult(Severity.OK, f"{kernel}, the fastest that this machine runs")


def check_mpi() -> Iterator[CheckResult]:
    """Check that mpi4py loads and matches the launcher, without starting a rank."""
    if not importlib.util.find_spec("mpi4py"):
        need = "only balancing between ranks needs it, and the extra `mpi` brings it"
        yield CheckResult(Severity.OK, f"mpi4py is not installed; {need}")
        return
    rebuild = (
        "build mpi4py against your MPI: pip install --force-reinstall --no-binary=mpi4py mpi4py"
    )
    try:
        library = " ".join(_output(sys.executable, "-c", _MPI_PROBE).partition("\n")[0].split())
    except _ProgramFailed as error:
        fix = f"load your site's MPI module, or `pip install mpich`, or {rebuild}"
        yield CheckResult(Severity.WARNING, f"mpi4py does not load: {error}", fix)
        return
    library = library.partition(",")[0]
    try:
        launcher = mpi_launcher(os.environ)[0]
    except AMSError as error:
        yield CheckResult(Severity.WARNING, f"mpi4py has {library}, but {error}")
        return
    try:
        maker = _output(launcher, "--version")
    except _ProgramFailed:
        maker = ""  # not every launcher has the option
    if are_incompatible(library, maker):
        problem = f"mpi4py has {library}, but {launcher} is another MPI's: each rank would be alone"
        yield CheckResult(
            Severity.WARNING, problem, f"name its launcher in AMS_MPIEXEC, or {rebuild}"
        )
    else:
        yield CheckResult(Severity.OK, f"mpi4py has {library}, and the launcher is {launcher}")


def are_incompatible(library: str, launcher: str) -> bool:
    """Whether, by their version texts, one is Open MPI and the other of the MPICH family."""
    if "Open MPI" in library:
        return "HYDRA" in launcher
    return "Open MPI" in launcher or "OpenRTE" in launcher


def check_c_library() -> Iterator[CheckResult]:
    """Builds a program as the manual says, and runs it."""
    try:
        install.check_embeddable()
    except AMSError as error:
        yield CheckResult(Severity.WARNING, str(error))
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        problem = f"libams.so is there, but no {compiler[0]} to try it with"
        yield CheckResult(Severity.WARNING, problem, "name a C compiler in CC; Python needs none")
        return
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "trial.c"), str(Path(folder, "trial"))
        source.write_text(_C_PROGRAM)
        flags = *install.compile_flags(), *install.link_flags()
        fix = "name the simulation's compiler in CC, or install AMS again with it"
        try:
            _output(*compiler, str(source), "-o", program, *flags)
            fix = "unset AMS_PYTHON, or set it to the Python that has AMS"
            _output(program)
        except _ProgramFailed as error:
            yield CheckResult(Severity.WARNING, f"a trial program fails: {error}", fix)
        else:
            yield CheckResult(Severity.OK, f"a program built with {compiler[0]} starts the library")


def _output(*command: str) -> str:
    """Run a command for its output, without the AMS_ variables, which other checks cover."""
    kept = {k: v for k, v in os.environ.items() if k == "AMS_PYTHON" or not k.startswith("AMS_")}
    try:
        done = subprocess.run(
            command,
            env=kept,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _ProgramFailed(str(error)) from None
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]
        raise _ProgramFailed(next((line for line in lines if "error:" in line.lower()), lines[-1]))
    return done.stdout
