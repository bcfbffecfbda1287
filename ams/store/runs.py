"""The catalog's table of runs, and the pruning that keeps the records of runs bounded."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import sqlalchemy as sql

from ams.store.database import in_batches
from ams.store.tables import reports, runs, totals
from ams.transport.messages import Stamp

# Runs and processes beyond these numbers are pruned once they have been silent for SILENT_SECONDS.
KEPT_RUNS, KEPT_PROCESSES = 20, 1024  # the processes of each run and domain
SILENT_SECONDS = 3600.0

_UNNAMED_PREFIX = "by-hand-"
# Processes without a run id share one run, unless they are this far apart in time.
_UNNAMED_GAP_SECONDS = 60.0


@dataclass(slots=True)
class RunRecord:
    """A run. `heard` is the time of its last report, and `facts` come from its launcher, if any."""

    id: str
    began: float
    heard: float
    received: float = 0.0  # when the catalog last had news of it
    facts: dict[str, Any] = field(default_factory=dict)


class RunTable:
    """The table of runs, cached for one transaction. `save` writes the changes back."""

    def __init__(self, connection: sql.Connection) -> None:
        self._execute = connection.execute
        self._runs = {row.id: RunRecord(*row) for row in self._execute(runs.select())}
        self._changed: set[str] = set()

    def newest_first(self) -> list[RunRecord]:
        return sorted(self._runs.values(), key=lambda run: (run.began, run.id), reverse=True)

    def touch(self, id: str, stamp: Stamp, **facts: Any) -> str:
        """Record activity of a run and return its id, which is generated if `id` is empty."""
        id = id or self._unnamed_run_id(stamp)
        run = self._runs.setdefault(id, RunRecord(id, stamp.began, stamp.time))
        run.began, run.heard = min(run.began, stamp.began), max(run.heard, stamp.time)
        run.received, run.facts = time.time(), run.facts | facts
        self._changed.add(id)
        return id

    def save(self) -> None:
        for id in self._changed:
            values = asdict(self._runs[id])
            if not self._execute(runs.update().filter_by(id=id).values(values)).rowcount:
                self._execute(runs.insert().values(values))
        self._changed.clear()

    def prune(self) -> None:
        """Delete the records of old, silent runs and processes. Their counts stay in the totals."""
        silent = time.time() - SILENT_SECONDS
        for run in self.newest_first()[KEPT_RUNS:]:
            if run.received < silent:
                for table in (reports, totals):
                    self._execute(table.delete().filter_by(run=run.id))
                self._execute(runs.delete().filter_by(id=self._runs.pop(run.id).id))
        c, held = reports.c, sql.func.count()
        crowded = sql.select(c.run, c.domain, held).group_by(c.run, c.domain)
        for run_id, domain, count in self._execute(crowded.having(held > KEPT_PROCESSES)).all():
            key = {"run": run_id, "domain": domain}
            oldest = sql.select(c.producer, c.heard).filter_by(**key).where(c.received < silent)
            gone = self._execute(oldest.order_by(c.heard).limit(count - KEPT_PROCESSES)).all()
            for batch in in_batches([row.producer for row in gone]):
                self._execute(reports.delete().where(c.domain == domain, c.producer.in_(batch)))
            if gone:
                earlier = (
                    totals.update().filter_by(**key).where(totals.c.forgotten < gone[-1].heard)
                )
                self._execute(earlier.values(forgotten=gone[-1].heard))

    def _unnamed_run_id(self, stamp: Stamp) -> str:
        for run in self.newest_first():
            apart = max(stamp.began - run.heard, run.began - stamp.time)
            if run.id.startswith(_UNNAMED_PREFIX) and apart < _UNNAMED_GAP_SECONDS:
                return run.id
        return f"{_UNNAMED_PREFIX}{stamp.began:.0f}"
