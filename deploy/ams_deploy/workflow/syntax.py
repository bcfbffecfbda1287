"""Reads TOML, YAML or JSON as people save it, and says on which line it cannot."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from ams.errors import InputError

_MAX_FILE_BYTES = 1 << 20
_MAX_VALUES = 200_000  # YAML's aliases can make a small file huge
_ALL = (".toml", ".yaml", ".json")
# What pasting and editors leave in a file, and no parser's message names.
_COMMON_MISTAKES = (
    (_ALL, r"^ *```", "is a fence from Markdown; delete it"),
    (_ALL, "[:=]\xa0|\xa0[:=]|^ *\xa0", "has a no-break space; type a plain one"),
    (_ALL, "[:=] *[\u201c\u201d\u201e]", "has curly quotation marks; type plain ones"),
    ((".yaml",), r"^ *\t", "is indented with a tab; use spaces"),
    ((".json",), r"^[ \t]*(//|/\*|#)", "is a comment, which JSON does not allow"),
    ((".json",), r",\s*[}\]]", "has a comma after the last item, which JSON does not allow"),
)


def read_tables(path: Path) -> dict[str, Any]:
    """Parse a file. Its format is known by the suffix, or else by the content."""
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_FILE_BYTES >> 20} MiB")
    text = _decoded(raw)
    parsers: dict[str, Callable[[str], Any]]
    parsers = {".toml": tomllib.loads, ".json": _json, ".yaml": _yaml}
    guess = ".toml" if re.search(r"(?m)^\s*[\w-]+\s*=", text) else ".yaml"
    guess = ".json" if text.lstrip().startswith("{") else guess
    suffix = path.suffix.lower().replace(".yml", ".yaml")
    kind = suffix if suffix in parsers else guess
    try:
        data = parsers[kind](text) if text.strip() else None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, password and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}: line {line}: {error.problem}{_likely_cause(text, kind)}"
        ) from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {error}{_likely_cause(text, kind)}") from None
    if not (isinstance(data, dict) and data):
        raise InputError(f"{path} holds no keys; it needs `jobs` and `domains`")
    return data


def _likely_cause(text: str, kind: str) -> str:
    """The likely cause of a syntax error, as the end of its message."""
    for kinds, pattern, words in _COMMON_MISTAKES:
        if kind in kinds and (found := re.search(pattern, text, re.MULTILINE)):
            line = 1 + text.count("\n", 0, found.start())
            return f"; line {line} {words}"
    return ""


def _decoded(raw: bytes) -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def _reject_duplicates(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice in one table")
        found[key] = value
    return found


def _json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_reject_duplicates)


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that leaves scalars as text. YAML would make `on` true and `010` 8."""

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
            waiting += _reject_duplicates(
                [(str(key.value), value) for key, value in node.value]
            ).values()
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
    return yaml.load(text, _TextLoader)
