"""Describes the messages that pass through a broker, for `ams messages`."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ams.errors import FormatError
from ams.escapes import printable
from ams.rabbit.control import decode_control
from ams.rabbit.topology import CONTROL, DATA
from ams.transport.batch import unpack
from ams.transport.messages import Readings, Report, decode_from_rank
from ams.transport.parts import Part, decode_announcement

KINDS = ("rows", "report", "model", "control", "unreadable")


def describe(key: str, body: bytes) -> list[dict[str, Any]]:
    """What a message with a routing key holds, as plain data: a record for each of its frames."""
    try:
        frames = unpack(body)
    except FormatError:
        frames = [body]  # which is then described as unreadable
    return [_record(key, frame) for frame in frames]


def _record(key: str, body: bytes) -> dict[str, Any]:
    try:
        return _contents(key, body) | {"bytes": len(body)}
    except FormatError as error:
        return {"kind": "unreadable", "problem": str(error), "bytes": len(body)}


def _contents(key: str, body: bytes) -> dict[str, Any]:
    if key == CONTROL:
        control = decode_control(body)
        about = {"domain": control["domain"]} if isinstance(control.get("domain"), str) else {}
        return {"kind": "control", **about, "message": control}
    if key != DATA:
        announcement = decode_announcement(body)
        part = (
            {"part": announcement.index + 1, "parts": announcement.count}
            if isinstance(announcement, Part)
            else {}
        )
        return {
            "kind": "model",
            "domain": announcement.domain,
            "version": announcement.version,
            **part,
        }
    message = decode_from_rank(body)
    if isinstance(message, Readings):
        tags = [*message.meter.timers, *message.meter.counts]
        return {"kind": "report", "rank": message.rank, "monitors": tags}
    sender = {"domain": message.stream.domain, "rank": message.rank}
    if isinstance(message, Report):
        counts = {"total_rows": message.stats.rows, "share": round(message.stats.share, 4)}
        return {"kind": "report", **sender, **counts, "models": message.stats.models[-1:]}
    rows = message.rows
    return {
        "kind": "rows",
        **sender,
        "rows": len(rows),
        "inputs": list(rows.inputs.shape),
        "outputs": list(rows.outputs.shape),
        "models": sorted(set(rows.provenance["model"].tolist())),
    }


def as_text(record: dict[str, Any]) -> str:
    """A record as one line, with control characters escaped."""
    words = [
        f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in record.items()
        if name != "kind"
    ]
    return printable(f"{record['kind']:<10} {' '.join(words)}")


@dataclass
class Rates:
    """Counts messages, rows and bytes, and gives their rates."""

    totals: Counter[str] = field(default_factory=Counter)

    def add(self, record: dict[str, Any]) -> None:
        self.totals.update(messages=1, rows=record.get("rows", 0), bytes=record["bytes"])

    def over(self, seconds: float) -> dict[str, Any]:
        names = ("messages", "rows", "bytes")
        rates = {f"{name}_per_second": round(self.totals[name] / seconds, 1) for name in names}
        totals = {name: self.totals[name] for name in names}
        return {"kind": "summary", "seconds": round(seconds, 1), **totals, **rates}
