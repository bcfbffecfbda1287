"""A run as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ams.domain.meter import Meter
from ams.domain.schema import Schema
from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance
from ams.store.history import Training
from ams_orchestrator.policy import Progress


class State(StrEnum):
    RUNNING = "running"
    ENDED = "ended"
    FAILED = "failed"
    LOST = "lost"  # its launcher fell silent without saying how it ended
    QUIET = "quiet"  # it has no launcher, and its ranks have stopped reporting


@dataclass(frozen=True)
class RunFacts:
    """`jobs` are a workflow's, each with its state in words. `mode` is empty if it is not known."""

    id: str
    state: State
    began: float
    seconds: float
    code: int | None = None
    command: str = ""
    mode: str = ""
    jobs: dict[str, str] = field(default_factory=dict)
    overhead: float = 0.0  # the seconds that the launcher took before and after the simulation


@dataclass(frozen=True)
class ModelStatus:
    version: int
    pinned: bool
    calibrated: bool  # for the domain's tolerance
    provisional: bool = False  # only the ranks' audits can find it a threshold


@dataclass(frozen=True)
class UnderWay:
    """A round of training, with the step that its job is at."""

    job: str
    step: str
    seconds: float


@dataclass(frozen=True)
class DomainFacts:
    """`stats` are the run's, and `lately` those of its last quarter. The rest is the store's."""

    name: str
    tolerance: Tolerance | None = None
    stats: Stats = field(default_factory=Stats)
    lately: Stats = field(default_factory=Stats)
    processes: int = 0
    seconds_by_rank: dict[int, float] = field(default_factory=dict)
    model: ModelStatus | None = None
    stored_rows: int = 0
    quarantined_rows: int = 0
    progress: Progress | None = None
    last_round: Training | None = None
    under_way: UnderWay | None = None
    schema: Schema | None = None
    processes_at_once: float = 1.0

    @property
    def risk(self) -> float | None:
        """The run's own if it has recorded one, and else the store's."""
        return self.stats.risk or (self.tolerance.risk if self.tolerance else None)


@dataclass(frozen=True)
class ServiceFacts:
    """All stagers of the run, or all its orchestrators. `died` are those that did not stop."""

    running: int
    stopped: int
    died: int
    seconds: float  # that they lived
    meter: Meter


@dataclass(frozen=True)
class Status:
    store: Path
    time: float
    run: RunFacts | None = None
    runs: list[str] = field(default_factory=list)  # all that the store keeps, the newest first
    domains: list[DomainFacts] = field(default_factory=list)
    lately_seconds: float = 0.0  # that the processes lived in the last quarter, summed
    services: dict[str, ServiceFacts] = field(default_factory=dict)
    monitors: Meter = field(default_factory=Meter)
    # Frames. The broker's are as a stager last saw them, and None if none did.
    in_folder: int = 0
    in_broker: int | None = None
    spooled: int = 0
    quarantined: int = 0
    quarantine_reasons: Counter[str] = field(default_factory=Counter)

    @property
    def running(self) -> bool:
        return bool(self.run and self.run.state is State.RUNNING)

    @property
    def overhead_per_domain(self) -> float:
        called = sum(domain.stats.rows > 0 for domain in self.domains)
        return self.run.overhead / called if self.run and called else 0.0

    def serves(self, role: str) -> bool:
        return role in self.services and self.services[role].running > 0
