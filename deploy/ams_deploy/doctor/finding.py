"""What a check has found."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # a run works, but slower or without some feature
    ERROR = "error"  # a run with these settings fails, or learns nothing


@dataclass(frozen=True)
class Finding:
    """`mend` is empty if all is well, or if `text` already gives the way out."""

    level: Level
    text: str
    mend: str = ""
