"""Chooses the plugin through which Slurm starts a program's MPI.

With the wrong one, each task is an MPI world of its own and the job still exits with 0.
"""

import logging
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from ams_orchestrator.schedulers import slurm_site
from ams_orchestrator.schedulers.interface import JobSpec

log = logging.getLogger("ams.scheduler")

_PROBE_SECONDS = 60
# mpi4py chooses among the installed MPIs when it is imported, so its files do not tell which.
_MPI4PY_PROBE = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
    "print(open('/proc/self/maps').read())"
)


class PmiProtocol(StrEnum):
    """The process-management protocols of MPI libraries, named as Slurm's plugins are."""

    PMIX = "pmix"
    PMI2 = "pmi2"


def protocol_of(libraries: str) -> PmiProtocol | None:
    """The protocol of the MPI in a list of shared libraries. None if there is no MPI."""
    if re.search(r"/lib(open-pal|pmix)\b", libraries):
        return PmiProtocol.PMIX
    return PmiProtocol.PMI2 if re.search(r"/libmpi(ch)?[._]", libraries) else None


def choose_plugin(needed: PmiProtocol | None, default: str, available: list[str]) -> str | None:
    """The value for `--mpi`, or None to leave the site's `default`."""
    if needed is PmiProtocol.PMIX:
        return needed if needed in available and not default.startswith(needed) else None
    # Any other default, such as cray_shasta, is there for the site's own MPICH.
    unfit = default == "none" or (
        needed is PmiProtocol.PMI2 and default.startswith(PmiProtocol.PMIX)
    )
    return PmiProtocol.PMI2 if unfit else None


def mpi_options(spec: JobSpec) -> list[str]:
    """The `--mpi` option for `srun`, if one is needed. The user's `SLURM_MPI_TYPE` wins."""
    environment = spec.full_environment()
    needed, plugin = needed_protocol(spec), None
    if not (used := environment.get("SLURM_MPI_TYPE")):
        plugin = choose_plugin(needed, slurm_site.default_mpi(), slurm_site.mpi_plugins())
        used = plugin or slurm_site.default_mpi()
    unfit = used == "none" or (needed is PmiProtocol.PMIX and not used.startswith(needed))
    if needed and unfit and spec.resources.tasks > 1:
        log.warning(
            "the MPI of %s needs Slurm's plugin %s, but gets %s, so each task may be a world of "
            "its own; `srun --mpi=list` shows what SLURM_MPI_TYPE can name",
            *(spec.command[0], needed, used),
        )
    return [f"--mpi={plugin}"] if plugin else []


def needed_protocol(spec: JobSpec) -> PmiProtocol | None:
    """The protocol of the first program in the command that links an MPI.

    A script hides what it runs. It is then taken to use the MPI whose `mpiexec` is on the PATH.
    """
    environment, directory = spec.full_environment(), (spec.directory or Path()).absolute()
    for program in _programs(spec.command, directory, environment):
        is_python = program.name.startswith("python")
        probe = [str(program), "-c", _MPI4PY_PROBE] if is_python else ["ldd", str(program)]
        if found := protocol_of(_output(probe, directory, environment)):
            return found
    launcher = shutil.which("mpiexec", path=environment.get("PATH"))
    return protocol_of(_output(["ldd", launcher], directory, environment)) if launcher else None


def _programs(
    command: tuple[str, ...], directory: Path, environment: Mapping[str, str]
) -> Iterator[Path]:
    """Each word that names a program, since `env`, `numactl` and the like precede the real one."""
    for word in command:
        name = str(directory / word) if "/" in word else word
        if found := shutil.which(name, path=environment.get("PATH")):
            yield Path(found)
            if interpreter := _interpreter(Path(found)):
                yield from _programs(interpreter[-1:], directory, environment)


def _interpreter(program: Path) -> tuple[str, ...]:
    """The words of a Python script's `#!` line, up to the name of its Python."""
    try:
        with program.open("rb") as file:
            line = re.match(rb"#!(.*python[\d.]*)\s", file.readline(512))
    except OSError:
        return ()
    return tuple(line[1].decode(errors="surrogateescape").split()) if line else ()


def _output(command: list[str], directory: Path, environment: Mapping[str, str]) -> str:
    try:
        return subprocess.run(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
