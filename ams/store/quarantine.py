"""Writes and summarises the text files that say why frames are in quarantine."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_NOTES_READ = 2000


@dataclass
class QuarantineSummary:
    """The number of frames in quarantine, with the newest ones' rows by domain and reasons."""

    frames: int = 0
    rows: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)


def format_note(reason: str, rows: Mapping[str, int]) -> str:
    """The reason, and then a line of JSON with the rows of each domain that could be decoded."""
    return f"{reason}\n{json.dumps(rows)}"


def summarise(root: Path) -> QuarantineSummary:
    frames = sorted(root.glob("quarantine/*.frame"))
    found = QuarantineSummary(len(frames))
    for frame in frames[-_NOTES_READ:]:
        with suppress(OSError, ValueError, TypeError, AttributeError):  # a user may have edited it
            text = frame.with_suffix(".txt").read_text(errors="replace")
            reason, _, rows = text.rstrip().rpartition("\n")
            found.rows.update({name: int(count) for name, count in json.loads(rows).items()})
            found.reasons[reason[:300]] += 1
    return found
