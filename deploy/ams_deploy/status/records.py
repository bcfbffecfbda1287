"""The records that describe a store and one of its runs, as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ams.data.meter import Meter
from ams.data.schema import Schema
from ams.data.stats import Stats
from ams.data.tolerance import Tolerance
from ams.store.history import RoundRecord
from ams_orchestrator.policy import TrainingProgress


class RunState(StrEnum):
    """Whether a run is going on, and if not, how it ended."""

    RUNNING = "running"
    ENDED = "ended"
    FAILED = "failed"
    LOST = "lost"  # its launcher fell silent without saying how it ended
    QUIET = "quiet"  # it has no launcher, and its ranks have stopped reporting


@dataclass(frozen=True)
class RunStatus:
    """A run. `jobs` has a workflow's job states in words, and `mode` is empty if unknown."""

    id: str
    state: RunState
    began: float
    seconds: float
    code: int | None = None
    command: str = ""
    mode: str = ""
    jobs: dict[str, str] = field(default_factory=dict)
    overhead: float = 0.0  # the seconds that the launcher took before and after the simulation


@dataclass(frozen=True)
class ModelStatus:
    """A domain's model in use."""

    version: int
    pinned: bool
    calibrated: bool  # for the domain's tolerance
    provisional: bool = False  # only the ranks' audits can find it a threshold


@dataclass(frozen=True)
class RoundInProgress:
    """A round of training that is running, with its job and its current step."""

    job: str
    step: str
    seconds: float


@dataclass(frozen=True)
class DomainStatus:
    """A domain's counters in one run, with its model and training in the store.

    `stats` cover the whole run, and `recent` its last quarter.
    """

    name: str
    tolerance: Tolerance | None = None
    stats: Stats = field(default_factory=Stats)
    recent: Stats = field(default_factory=Stats)
    processes: int = 0
    seconds_by_rank: dict[int, float] = field(default_factory=dict)
    model: ModelStatus | None = None
    stored_rows: int = 0
    quarantined_rows: int = 0
    progress: TrainingProgress | None = None
    last_round: RoundRecord | None = None
    current_round: RoundInProgress | None = None
    schema: Schema | None = None
    concurrent_processes: float = 1.0

    @property
    def compiled(self) -> bool:
        """Whether the domain's latest program is in C, C++ or Fortran."""
        return bool(self.schema and self.schema.compiled)

    @property
    def risk(self) -> float | None:
        """The risk that the run recorded, or else that of the store's tolerance."""
        return self.stats.risk or (self.tolerance.risk if self.tolerance else None)


@dataclass(frozen=True)
class ServiceStatus:
    """All stagers of a run, or all its orchestrators. `died` counts those that fell silent."""

    running: int
    stopped: int
    died: int
    seconds: float  # that they lived
    meter: Meter


@dataclass(frozen=True)
class StoreStatus:
    """All that `ams status` shows: a run, the domains, the services and the waiting frames."""

    store: Path
    time: float
    run: RunStatus | None = None
    runs: list[str] = field(default_factory=list)  # all that the store keeps, the newest first
    domains: list[DomainStatus] = field(default_factory=list)
    recent_seconds: float = 0.0  # that the processes lived in the last quarter, summed
    services: dict[str, ServiceStatus] = field(default_factory=dict)
    monitors: Meter = field(default_factory=Meter)
    # Frames. The broker's are as a stager last saw them, and None if none did.
    in_folder: int = 0
    in_broker: int | None = None
    spooled: int = 0
    quarantined: int = 0
    quarantine_reasons: Counter[str] = field(default_factory=Counter)

    @property
    def running(self) -> bool:
        return bool(self.run and self.run.state is RunState.RUNNING)

    @property
    def overhead_per_domain(self) -> float:
        called = sum(domain.stats.rows > 0 for domain in self.domains)
        return self.run.overhead / called if self.run and called else 0.0

    def is_serving(self, role: str) -> bool:
        return role in self.services and self.services[role].running > 0
