"""How a process takes part in a run. The core reads the variables, which docs/commands.md lists."""

import os
from dataclasses import astuple, dataclass, field
from enum import StrEnum
from pathlib import Path

from ams.core import binding

DEFAULT_NAMESPACE = "default"
_DEFAULT_KEEP_MB = 10240.0


class Mode(StrEnum):
    """What a rank does with models and with the rows that the physics computes."""

    LEARN = "learn"
    COLLECT = "collect"
    FROZEN = "frozen"
    OFF = "off"


def spool_folder(store: Path | None) -> Path:
    """Where frames wait while the broker cannot take them."""
    return Path(binding.spool_folder(os.fsencode(store or "")))


def retention_bytes() -> float:
    """How much of a domain's rows the store keeps once training has read them."""
    return binding.read_amount("AMS_KEEP_MB", _DEFAULT_KEEP_MB) * 2**20


@dataclass(frozen=True)
class Settings:
    """A rank's settings, in the order of `Settings` in core/csrc/data/settings.h."""

    store: Path | None
    broker: str = field(repr=False)  # it may hold a password
    namespace: str
    spool: Path
    run: str
    kernel: str
    spool_bytes: float
    collect_rate: float  # rows a second
    mode: Mode
    rank: int
    ranks: int

    @classmethod
    def from_environment(cls) -> "Settings":
        """Read AMS's variables, and the launcher's."""
        found = binding.settings_from_environment()
        store, broker, namespace, spool, run, kernel = map(os.fsdecode, found[:6])
        place = Path(store) if store else None, broker, namespace, Path(spool)
        return cls(*place, run, kernel, found[6], found[7], list(Mode)[found[8]], *found[9:])

    @property
    def connects(self) -> bool:
        """Whether rows and reports have anywhere to go."""
        return bool(self.store or self.broker) and self.mode is not Mode.OFF

    def for_core(self) -> "binding.CoreSettings":
        """The same as the core takes them."""
        a, b, c, d, e, f = (os.fsencode(text or "") for text in astuple(self)[:6])
        limits = self.spool_bytes, self.collect_rate
        return a, b, c, d, e, f, *limits, list(Mode).index(self.mode), self.rank, self.ranks
