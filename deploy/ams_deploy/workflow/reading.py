"""Checks a workflow file against its schema, and says which key is wrong."""

import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ams.errors import InputError
from ams_deploy.workflow.schema import Domains, Workflow
from ams_deploy.workflow.syntax import read_tables
from ams_orchestrator.tables import ConfigTable, did_you_mean

T = TypeVar("T", bound=ConfigTable)

_MAX_PROBLEMS = 10


def read_workflow(path: Path) -> Workflow:
    return check(Workflow, read_tables(path), path)


def read_domains(path: Path) -> Domains:
    """Read the table `domains` from a workflow, or from a file that has nothing else."""
    data = read_tables(path)
    others = Workflow.model_fields.keys() - Domains.model_fields.keys()
    return check(Domains, {key: value for key, value in data.items() if key not in others}, path)


def check(table: type[T], data: Any, path: Path) -> T:
    """Validate `data` as a `table`. Relative paths start at the folder of `path`."""
    try:
        return table.model_validate(data, context=path.absolute().parent)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for each in error.errors():  # a key that may be a number or a list fails as both
            problems.setdefault(*_problem(each))
        lines = [f"{path}: {key}{words}" for key, words in problems.items()]
        raise InputError("\n".join(lines[:_MAX_PROBLEMS])) from None


def _problem(error: ErrorDetails) -> tuple[str, str]:
    parts = (p for p in error["loc"] if not re.fullmatch(r"float|list\[float\]|\[key\]", str(p)))
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")
    words = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    words = re.sub(r"a valid dictionary( or instance of \w+)?", "a table of keys", words)
    if error["type"] == "missing":
        words = "this key is required"
    elif "codec can't encode" in words:
        words = "this locale cannot spell the path; set LC_ALL=C.UTF-8"
    elif error["input"] is None and error["type"] != "value_error":
        words = "it has no value; give one, or leave the key out"
    elif error["type"] in ("enum", "literal_error"):
        valid = re.findall(r"'(\w+)'", error["msg"])
        words = f"{error['input']!r} is unknown; {did_you_mean(str(error['input']), valid)}"
    return key and f"{key}: ", words
