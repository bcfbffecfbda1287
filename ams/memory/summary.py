"""Sums up memory logs: the peak of each allocator, and what was never released."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ams.errors import FormatError
from ams.memory.log import FORMAT_VERSION

_MAX_LINE = 1 << 16
_BUFFER = {"allocation": int, "allocator": str, "resource": str, "bytes": int, "operation": str}
_NEEDED: dict[str, dict[str, type]] = {
    "step": {},
    "tensor": {},
    "allocation": _BUFFER | {"address": int, "step": int, "rank": int},
    "release": _BUFFER | {"deferred": bool},
}


@dataclass
class Use:
    """Of one allocator. `peak_bytes` is the most that any one process held at a time."""

    resource: str
    allocator: str
    peak_bytes: int = 0
    allocations: int = 0
    releases: int = 0
    deferred: int = 0
    leaked_bytes: int = 0


@dataclass
class Summary:
    """`leaks` are the records of allocations without a release."""

    processes: int = 0
    steps: int = 0
    tensors: int = 0
    allocators: list[Use] = field(default_factory=list)
    leaks: list[dict[str, Any]] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # "file:line" of what was cut short


def summarise(paths: Iterable[Path]) -> Summary:
    """Read each file once, from start to end."""
    summary, processes, events = Summary(), set(), Counter[str]()
    uses: dict[tuple[str, str], Use] = {}
    held = Counter[tuple[str, str, str]]()
    live: dict[tuple[str, int], dict[str, Any]] = {}
    for path in {path.resolve(): path for path in paths}.values():
        for record in _records(path, summary.unreadable):
            event, process = record["event"], record["process"]
            processes.add(process)
            events[event] += 1
            if event not in ("allocation", "release"):
                continue
            source = record["resource"], record["allocator"]
            use = uses.setdefault(source, Use(*source))
            if event == "allocation":
                live[process, record["allocation"]] = record
                held[process, *source] += record["bytes"]
                use.allocations += 1
                use.peak_bytes = max(use.peak_bytes, held[process, *source])
            elif live.pop((process, record["allocation"]), None):
                held[process, *source] -= record["bytes"]
                use.releases += 1
                use.deferred += record["deferred"]
    for record in live.values():
        uses[record["resource"], record["allocator"]].leaked_bytes += record["bytes"]
    summary.processes, summary.steps = len(processes), events["step"]
    summary.tensors, summary.allocators = events["tensor"], [uses[key] for key in sorted(uses)]
    summary.leaks = sorted(live.values(), key=lambda record: -record["bytes"])
    return summary


def _records(path: Path, unreadable: list[str]) -> Iterator[dict[str, Any]]:
    """A full disk may have cut a line short. That is noted; a file of another kind is refused."""
    with path.open("rb") as file:
        wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    with path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
            text = line.strip(" \t\n\ufeff")
            if not text:
                continue
            try:
                record = json.loads(text)
            except (ValueError, RecursionError):
                if len(line) < _MAX_LINE and text.startswith('{"event'[: len(text)]):
                    unreadable.append(f"{path}:{number}")
                    continue
                record = None
            if problem := _problem(record):
                raise FormatError(f"{path}, line {number}: {problem}")
            yield record


def _problem(record: Any) -> str | None:
    if not (isinstance(record, dict) and str(record.get("event")) in _NEEDED):
        return "this is no record of a memory log, which AMS_MEMORY_LOG=FILE writes"
    if record.get("format") != FORMAT_VERSION:
        return f"the format is {record.get('format')!r}, and this AMS reads {FORMAT_VERSION}"
    for name, kind in (_NEEDED[record["event"]] | {"process": str}).items():
        if not isinstance(record.get(name), kind):
            return f"{name} must be of type {kind.__name__}, but is {record.get(name)!r}"
    return None
