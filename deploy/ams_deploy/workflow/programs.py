"""Checks, before anything starts, that the programs and files which a workflow names exist."""

import os
from pathlib import Path

from ams.errors import AMSError, InputError
from ams.rabbit.address import Address
from ams_deploy.workflow.schema import Domains, Workflow
from ams_orchestrator.schedulers.interface import why_not_runnable
from ams_orchestrator.schedulers.local import mpi_launcher
from ams_orchestrator.schedulers.target import SchedulerKind
from ams_orchestrator.tables import JobTable, did_you_mean


def training_tables(domains: Domains) -> dict[str, JobTable]:
    """The selection and training jobs of all domains, by their keys in the workflow."""
    return {
        f"domains.{name}.{step}": table
        for name, domain in domains.domains.items()
        for step, table in (("select", domain.select), ("train", domain.train))
        if table
    }


def check_programs(tables: dict[str, JobTable], backend: SchedulerKind) -> None:
    """Raise `InputError` unless each table's command can start."""
    for key, table in tables.items():
        environment = {**os.environ, **table.environment}
        if not table.directory.is_dir():
            raise InputError(f"{key}.directory: {table.directory} does not exist")
        if not table.command:
            continue
        program = table.command[0]
        if problem := why_not_runnable(program, table.directory, environment):
            hint = _similar(program, table.directory, environment.get("PATH", ""))
            raise InputError(f"{key}.command: cannot run {program}: {problem}{hint}")
        script = table.command[1:2] if Path(program).name.startswith("python") else []
        if script and script[0].endswith(".py") and not (table.directory / script[0]).exists():
            hint = _similar(f"./{script[0]}", table.directory, "")
            raise InputError(f"{key}.command: {table.directory} has no {script[0]}{hint}")
        if backend is SchedulerKind.LOCAL and table.resources.tasks > 1:
            try:
                mpi_launcher(environment)
            except AMSError as error:
                raise InputError(f"{key}.tasks: {error}") from None


def check_services(workflow: Workflow) -> None:
    if workflow.broker not in (None, "", "private"):
        try:
            Address.of(str(workflow.broker))
        except AMSError as error:
            raise InputError(f"broker: {error}") from None
    if (load := workflow.stagers.load) and not load.is_file():
        raise InputError(f"stagers.load: {load} does not exist{_similar(str(load), Path(), '')}")
    if load and workflow.stagers.action:
        from ams_stage.action import ActionSource

        try:
            ActionSource(load, workflow.stagers.action).load()
        except AMSError as error:
            raise InputError(f"stagers.class: {error}") from None


def _similar(program: str, directory: Path, path: str) -> str:
    folders = [(directory / program).parent] if os.sep in program else path.split(os.pathsep)
    names = [file.name for folder in folders for file in Path(folder).glob("*")]
    if Path(program).name in names:
        return ""
    if (directory / program).is_file():
        return f"; did you mean './{program}'?"
    hint = did_you_mean(Path(program).name, names)
    return f"; {hint}" if hint.startswith("did") else ""
