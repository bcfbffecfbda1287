"""Parses the job descriptions of LLNL AMS, from workflow files and orchestrator requests."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ams.compat.documents import Section
from ams.errors import InputError
from ams_deploy.streams import note
from ams_orchestrator.tables import JobTable

CLI_KEYS = ("executable", "cli_args", "cli_kwargs", "stdout", "stderr", "is_mpi", "environ")
JOB_KEYS = ("name", "resources", "ams_log", "ams_log_dir", "ams_log_prefix")
_RESOURCES = ("nodes", "tasks_per_node", "cores_per_task", "gpus_per_task", "exclusive")


def _texts(values: Iterable[Any], key: str) -> list[str]:
    values = list(values)
    if any(isinstance(value, dict | list | None) for value in values):
        raise InputError(f"{key} must hold only strings and numbers")
    return list(map(str, values))


def arguments(cli: Section) -> list[str]:
    """A job's arguments: each of `cli_kwargs` with its value, and then `cli_args`."""
    pairs = (word for pair in cli.get("cli_kwargs", dict, {}).items() for word in pair)
    named = _texts(pairs, cli.name("cli_kwargs"))
    return named + _texts(cli.get("cli_args", list, []), cli.name("cli_args"))


def job_table(job: Section, cli: Section, store: Path) -> JobTable:
    """The native form of a job. Relative paths start at the working directory, as in LLNL AMS."""
    job.get("resources", dict)
    resources = job.section("resources").only(_RESOURCES)
    program, nodes = cli.get("executable", str), resources.get("nodes", int)
    if cli.get("is_mpi", object, None) == "spectrum":
        note(f"{cli.name('is_mpi')} is ignored; make `mpi=spectrum` a default of the Flux shell")
    environ = cli.get("environ", dict, {})
    try:
        command = [program] if Path(program).exists() else shlex.split(program)
    except (ValueError, OSError) as error:
        raise InputError(f"{cli.name('executable')}: {error}") from None
    table = {
        "command": [w.replace("{AMS_STORE_PATH}", str(store)) for w in command + arguments(cli)],
        "nodes": nodes,
        "tasks": nodes * resources.get("tasks_per_node", int),
        "cores_per_task": resources.get("cores_per_task", int, 1),
        "gpus_per_task": resources.get("gpus_per_task", int, 0),
        "environment": dict(
            zip(environ, _texts(environ.values(), cli.name("environ")), strict=True)
        ),
        "stdout": cli.get("stdout", str, "") or None,
        "stderr": cli.get("stderr", str, "") or None,
    }
    try:
        return JobTable.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = job.name(str(first["loc"][0]) if first["loc"] else "resources")
        raise InputError(f"{key}: {first['msg']}") from None
