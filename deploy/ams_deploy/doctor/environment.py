"""Checks a run's environment: its variables, the broker and the scheduler."""

import os
import shutil
from collections.abc import Iterator

from ams.errors import AMSError, BrokerError
from ams.rabbit.address import Address
from ams.settings import Mode, Settings, retention_bytes
from ams_deploy.broker import private
from ams_deploy.doctor.result import CheckResult, Severity
from ams_orchestrator.schedulers.slurm_site import default_mpi
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind, detect_scheduler


def check_settings() -> Iterator[CheckResult]:
    try:
        mode = Settings.from_environment().mode
        retention_bytes()
    except AMSError as error:
        yield CheckResult(Severity.ERROR, str(error), "correct that variable, or unset it")
        return
    if mode is Mode.LEARN:
        yield CheckResult(Severity.OK, "the mode is learn")
    else:
        yield CheckResult(
            Severity.WARNING, f"the mode is {mode}, so nothing is trained", "unset AMS_MODE"
        )


def check_broker(given: str | None) -> Iterator[CheckResult]:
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
        fix = "start it (`ams broker start`), or " * away + "correct --broker or AMS_BROKER"
        yield CheckResult(
            Severity.ERROR, str(error), f"{fix}; without one, rows go through the store"
        )
    else:
        yield CheckResult(Severity.OK, text)


def check_scheduler(named: SchedulerKind | None) -> Iterator[CheckResult]:
    """Query the named or detected scheduler, without submitting a job."""
    backend = named or detect_scheduler()
    try:
        allocation = JobTarget(backend).open().allocation()
        plugin = backend is SchedulerKind.SLURM and (
            os.environ.get("SLURM_MPI_TYPE") or default_mpi()
        )
    except AMSError as error:
        fix = f"use a shell in which {backend}'s own commands work, or give --scheduler local"
        yield CheckResult(Severity.ERROR, f"{backend}: {error}", fix)
        return
    cores = sum(node.cores for node in allocation.nodes)
    text = f"{backend}; nodes: {len(allocation.nodes):,}, cores: {cores:,}"
    if allocation.queued:
        text += "; jobs wait in its queue"
    elif allocation.seconds_left is not None:
        text += f"; {allocation.seconds_left / 60:,.0f} min left"
    elif backend is SchedulerKind.LOCAL and not named and shutil.which("sbatch"):
        text += "; --scheduler slurm would train in batch jobs"
    yield CheckResult(Severity.OK, text)
    if plugin == "none":
        problem = "Slurm has no default MPI plugin: under your own srun, each rank would be alone"
        fix = "give srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH; `ams deploy` chooses"
        yield CheckResult(Severity.WARNING, problem, fix)
