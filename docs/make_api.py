"""Writes api.md from the docstrings: `python docs/make_api.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ams
from ams.executor.pretraining import Pretraining
from ams.executor.sessions import Session
from ams.executor.surrogate_methods import SurrogateMethods

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# Python API

`docs/make_api.py` makes this page from the docstrings. `ams.h` describes the
[compiled functions](compiled.md), and `ams COMMAND --help` the [commands](commands.md).
"""
FIRST = ("surrogate", "Executor", "session", "Store", "AMSMonitor", "export_mlp", "AMSError")
# What those return, by the title that it gets here.
RESULTS = {
    "surrogate": {"A wrapped function": SurrogateMethods, "Pretraining": Pretraining},
    "session": {"Session": Session},
}


def call_line(name: str, function: Any) -> str:
    """The signature without its types, which the text explains."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"```text\n{name}{inspect.Signature(plain)}\n```"


def prose(documented: Any) -> str:
    """A docstring, with its sections as lists."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(documented) or "")
    text = re.sub(r"(?m)^(Args|Attributes):\n", "", text)
    return re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text)


def describe(title: str, value: Any, level: int, *, callable_: bool = True) -> Iterator[str]:
    yield f"{'#' * level} {title}"
    is_class = inspect.isclass(value)
    if callable_ and not (is_class and issubclass(value, Exception | int)):
        yield call_line(f"ams.{title}", value)
    yield prose(value)
    if is_class and issubclass(value, int):
        yield ", ".join(f"`{member.name}`" for member in value)
    for name, member in vars(value).items() if is_class else ():
        if not name.startswith("_") and inspect.isfunction(method := getattr(value, name, member)):
            yield from (call_line(f".{name}", method), prose(method))


def page() -> str:
    parts = [INTRODUCTION.rstrip()]
    for name in FIRST:
        parts += describe(name, getattr(ams, name), 2)
        for title, result in RESULTS.get(name, {}).items():
            parts += describe(title, result, 3, callable_=False)
    parts.append("## In the style of LLNL AMS")
    for name in sorted({*ams.__all__} - {*FIRST}):
        parts += describe(name, getattr(ams, name), 3)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
