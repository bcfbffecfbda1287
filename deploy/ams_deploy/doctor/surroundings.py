"""Checks what a run would meet: its settings, the broker and the scheduler."""

import os
import shutil
from collections.abc import Iterator

from ams.errors import AMSError, BrokerError
from ams.rabbit.address import Address
from ams.settings import Mode, Settings, retention_bytes
from ams_deploy.broker import private
from ams_deploy.doctor.finding import Finding, Level
from ams_orchestrator.schedulers.place import Backend, Place, detect_backend
from ams_orchestrator.schedulers.slurm_site import default_mpi


def check_settings() -> Iterator[Finding]:
    try:
        mode = Settings.from_environment().mode
        retention_bytes()
    except AMSError as error:
        yield Finding(Level.ERROR, str(error), "correct that variable, or unset it")
        return
    if mode is Mode.LEARN:
        yield Finding(Level.OK, "the mode is learn")
    else:
        yield Finding(Level.WARNING, f"the mode is {mode}, so nothing is trained", "unset AMS_MODE")


def check_broker(given: str | None) -> Iterator[Finding]:
    try:
        if not given:
            text = "none is set, so rows go through the store"
        elif given == "private":
            text = f"each run starts its own {private.find_server()}"
        else:
            private.check(address := Address.of(given))
            text = f"{address} is up and takes the login"
    except AMSError as error:
        away = isinstance(error, BrokerError) and not error.final
        mend = "start it (`ams broker start`), or " * away + "correct --broker or AMS_BROKER"
        yield Finding(Level.ERROR, str(error), f"{mend}; without one, rows go through the store")
    else:
        yield Finding(Level.OK, text)


def check_scheduler(named: Backend | None) -> Iterator[Finding]:
    """Only one that is named, or whose allocation this is, is asked. No job is submitted."""
    backend = named or detect_backend()
    try:
        allocation = Place(backend).open().allocation()
        plugin = backend is Backend.SLURM and (os.environ.get("SLURM_MPI_TYPE") or default_mpi())
    except AMSError as error:
        mend = f"use a shell in which {backend}'s own commands work, or give --scheduler local"
        yield Finding(Level.ERROR, f"{backend}: {error}", mend)
        return
    cores = sum(node.cores for node in allocation.nodes)
    text = f"{backend}; nodes: {len(allocation.nodes):,}, cores: {cores:,}"
    if allocation.queued:
        text += "; jobs wait in its queue"
    elif allocation.seconds_left is not None:
        text += f"; {allocation.seconds_left / 60:,.0f} min left"
    elif backend is Backend.LOCAL and not named and shutil.which("sbatch"):
        text += "; --scheduler slurm would train in batch jobs"
    yield Finding(Level.OK, text)
    if plugin == "none":
        problem = "Slurm has no default MPI plugin: under your own srun, each rank would be alone"
        mend = "give srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH; `ams deploy` chooses"
        yield Finding(Level.WARNING, problem, mend)
