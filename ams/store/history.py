"""The catalog's records of runs, processes, services and rounds of training."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import sqlalchemy as sql

from ams.data.meter import Meter
from ams.data.stats import Stats
from ams.data.timeline import Timeline
from ams.store.runs import KEPT_PROCESSES, RunRecord, RunTable
from ams.store.tables import MONITORS, reports, rounds, services, totals
from ams.transport.messages import Stamp

KEPT_SERVICES = 256
KEPT_ROUNDS = 200  # of each domain


@dataclass(frozen=True)
class DomainTotals:
    """A domain's counters in one run, summed over its processes."""

    stats: Stats
    timeline: Timeline
    processes: int


@dataclass(frozen=True)
class ProcessRecord:
    """A process's last report for a domain. `heard` is that report's time."""

    id: str
    rank: int
    host: str
    began: float
    heard: float
    stats: Stats


@dataclass(frozen=True)
class ServiceRecord:
    """One stager or orchestrator process, as of its last heartbeat at the time `heard`.

    `waiting` is the depth of a stager's queue.
    """

    id: str
    role: str
    host: str
    began: float
    heard: float
    stopped: bool
    waiting: int | None
    meter: Meter


@dataclass(frozen=True)
class RoundRecord:
    """A finished round of training. Without a `version`, `problem` says why it gave no model."""

    ended: float
    version: int | None = None
    problem: str = ""
    failed: bool = False  # its job left no result
    phases: dict[str, float] = field(default_factory=dict)  # in seconds
    curve: list[list[float]] = field(default_factory=list)  # of a fit that was not promoted


class History:
    """The queries and updates of these records, within a catalog transaction."""

    def __init__(self, connection: sql.Connection) -> None:
        self._connection, self._execute = connection, connection.execute

    def runs(self) -> list[RunRecord]:
        """The runs, the newest first."""
        return RunTable(self._connection).newest_first()

    def record_run(self, id: str, stamp: Stamp, **facts: Any) -> None:
        """Record a launcher's heartbeat, with its `facts` about the run."""
        runs = RunTable(self._connection)
        runs.touch(id, stamp, **facts)
        runs.save()
        runs.prune()

    def totals(self, run: str) -> dict[str, DomainTotals]:
        query = totals.select().where(totals.c.run == run, totals.c.domain != MONITORS)
        return {
            row.domain: DomainTotals(
                Stats.from_json(row.counts), Timeline.decode(row.timeline, row.steps), row.processes
            )
            for row in self._execute(query)
        }

    def processes(self, run: str) -> list[ProcessRecord]:
        query = reports.select().where(reports.c.run == run, reports.c.domain != MONITORS)
        return [
            ProcessRecord(r.producer, r.rank, r.host, r.began, r.heard, Stats.from_json(r.counts))
            for r in self._execute(query)
        ]

    def counts_by_run(self, domain: str) -> dict[str, list[Stats]]:
        """The domain's last report from each recently active process, grouped by run."""
        c, found = reports.c, dict[str, list[Stats]]()
        query = sql.select(c.run, c.counts).filter_by(domain=domain).order_by(c.received.desc())
        for run, counts in self._execute(query.limit(KEPT_PROCESSES)):
            found.setdefault(run, []).append(Stats.from_json(counts))
        return found

    def concurrent_processes(self, run: str) -> dict[str, float]:
        """For each domain, the mean number of processes that were calling it at the same time."""
        c, func = reports.c, sql.func
        span = func.max(c.heard) - func.min(c.began)
        query = sql.select(c.domain, func.sum(c.heard - c.began), span).filter_by(run=run)
        rows = self._execute(query.group_by(c.domain))
        return {domain: max(1.0, lived / span if span > 0 else 1) for domain, lived, span in rows}

    def seconds_by_rank(self, run: str) -> dict[str, dict[int, float]]:
        """For each domain, the time that each rank has spent in its calls."""
        c, found = reports.c, dict[str, dict[int, float]]()
        query = sql.select(c.domain, c.rank, sql.func.sum(c.seconds)).filter_by(run=run)
        for domain, rank, seconds in self._execute(query.group_by(c.domain, c.rank)):
            found.setdefault(domain, {})[rank] = seconds
        return found

    def monitors(self, run: str) -> Meter:
        """The user's `AMSMonitor` timers and counters, summed over a run's processes."""
        query = sql.select(totals.c.counts).filter_by(run=run, domain=MONITORS)
        data = self._execute(query).scalar()
        return Meter.from_json(data) if data else Meter()

    def monitors_by_rank(self, run: str) -> dict[int, Meter]:
        c, found = reports.c, dict[int, Meter]()
        query = sql.select(c.rank, c.counts).filter_by(run=run, domain=MONITORS)
        for rank, data in self._execute(query):
            found.setdefault(rank, Meter()).merge(Meter.from_json(data))
        return found

    def services(self) -> list[ServiceRecord]:
        """The service processes, the oldest first."""
        rows = self._execute(services.select().order_by("began"))
        return [replace(ServiceRecord(*row), meter=Meter.from_json(row.meter)) for row in rows]

    def put_service(self, service: ServiceRecord) -> None:
        values = vars(service) | {"meter": service.meter.to_json()}
        if not self._execute(services.update().filter_by(id=service.id).values(values)).rowcount:
            self._execute(services.insert().values(values))
            kept = sql.select(services.c.id).order_by(services.c.heard.desc()).limit(KEPT_SERVICES)
            self._execute(services.delete().where(services.c.id.not_in(kept)))

    def rounds(self, domain: str, last: int = KEPT_ROUNDS) -> list[RoundRecord]:
        """A domain's `last` rounds of training, the oldest first."""
        query = sql.select(rounds.c.facts).filter_by(domain=domain).order_by(rounds.c.number.desc())
        return [RoundRecord(**facts) for facts in self._execute(query.limit(last)).scalars()][::-1]

    def add_round(self, domain: str, training: RoundRecord) -> None:
        c = rounds.c
        last = self._execute(sql.select(sql.func.max(c.number)).filter_by(domain=domain)).scalar()
        number = (last or 0) + 1
        self._execute(rounds.insert().values(domain=domain, number=number, facts=asdict(training)))
        self._execute(rounds.delete().where(c.domain == domain, c.number <= number - KEPT_ROUNDS))
