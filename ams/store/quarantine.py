"""The notes beside the frames that could not be stored."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_NOTES_READ = 2000


@dataclass
class Quarantined:
    """`rows`, by domain, and `reasons` are those of the newest frames."""

    frames: int = 0
    rows: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)


def note(reason: str, rows: Mapping[str, int]) -> str:
    """The reason, and then a line of JSON with the rows of each domain that could be made out."""
    return f"{reason}\n{json.dumps(rows)}"


def survey(root: Path) -> Quarantined:
    frames = sorted(root.glob("quarantine/*.frame"))
    found = Quarantined(len(frames))
    for frame in frames[-_NOTES_READ:]:
        with suppress(OSError, ValueError, TypeError, AttributeError):  # a user has been at it
            text = frame.with_suffix(".txt").read_text(errors="replace")
            reason, _, rows = text.rstrip().rpartition("\n")
            found.rows.update({name: int(count) for name, count in json.loads(rows).items()})
            found.reasons[reason[:300]] += 1
    return found
