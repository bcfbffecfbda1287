"""Reads TOML, YAML or JSON as people save it, and says where a file is wrong."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ams.errors import InputError
from ams_deploy.workflow.schema import Domains, Workflow
from ams_orchestrator.tables import Table, nearest

T = TypeVar("T", bound=Table)

MAX_FILE_BYTES = 1 << 20
_MAX_PROBLEMS = 10
_MAX_VALUES = 200_000  # YAML's aliases can make a small file huge


def read_workflow(path: Path) -> Workflow:
    return check(Workflow, read_tables(path), path)


def read_domains(path: Path) -> Domains:
    """From a workflow, or a file that has only its `domains`."""
    data = read_tables(path)
    others = Workflow.model_fields.keys() - Domains.model_fields.keys()
    return check(Domains, {key: value for key, value in data.items() if key not in others}, path)


def read_tables(path: Path) -> dict[str, Any]:
    """The format is known by the suffix, or else by the content."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    text = _decoded(raw)
    parsers: dict[str, Callable[[str], Any]]
    parsers = {".toml": tomllib.loads, ".json": _json, ".yaml": _yaml, ".yml": _yaml}
    guess = ".toml" if re.search(r"(?m)^\s*[\w-]+\s*=", text) else ".yaml"
    guess = ".json" if text.lstrip().startswith("{") else guess
    try:
        data = parsers.get(path.suffix.lower(), parsers[guess])(text)
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, password and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}: line {line}: {error.problem}") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {error}") from None
    if not (isinstance(data, dict) and data):
        raise InputError(f"{path} holds no keys; it needs `jobs` and `domains`")
    return data


def check(table: type[T], data: Any, path: Path) -> T:
    """Relative paths in `data` start at the folder of `path`."""
    try:
        return table.model_validate(data, context=path.absolute().parent)
    except ValidationError as error:
        problems = list(dict.fromkeys(map(_problem, error.errors())))[:_MAX_PROBLEMS]
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems)) from None


def _problem(error: ErrorDetails) -> str:
    parts = (p for p in error["loc"] if not re.fullmatch(r"float|list\[float\]|\[key\]", str(p)))
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")
    words = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    words = re.sub(r"a valid dictionary( or instance of \w+)?", "a table of keys", words)
    if error["type"] == "missing":
        words = "this key is required"
    elif error["type"] in ("enum", "literal_error"):
        valid = re.findall(r"'(\w+)'", error["msg"])
        words = f"{error['input']!r} is unknown; {nearest(str(error['input']), valid)}"
    return f"{key}: {words}" if key else words


def _decoded(raw: bytes) -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def _once_each(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice in one table")
        found[key] = value
    return found


def _json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_once_each)


class _TextLoader(yaml.SafeLoader):
    """Leaves values as text for the schema: to YAML, `on` is true and `010` is 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [entry for entry in entries if entry[0].endswith((":null", ":merge"))]
        for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _yaml(text: str) -> Any:
    waiting, seen = [yaml.compose(text, _TextLoader)], 0
    while waiting:
        node, seen = waiting.pop(), seen + 1
        if seen > _MAX_VALUES:
            raise ValueError(f"it has more than {_MAX_VALUES:,} values")
        if isinstance(node, yaml.MappingNode):
            waiting += _once_each([(str(key.value), value) for key, value in node.value]).values()
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
    return yaml.load(text, _TextLoader)
