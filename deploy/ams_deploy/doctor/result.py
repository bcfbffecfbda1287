"""The result of one check of `ams doctor`."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    """How serious a check's result is."""

    OK = "ok"
    WARNING = "warning"  # a run works, but slower or without some feature
    ERROR = "error"  # a run with these settings fails, or learns nothing


@dataclass(frozen=True)
class CheckResult:
    """One line of `ams doctor`. `fix` is empty if all is well or `text` already gives it."""

    level: Severity
    text: str
    fix: str = ""
