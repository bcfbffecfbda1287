"""Which runs a store knows of, and what it forgets so that their records stay bounded."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import sqlalchemy as sql

from ams.store.database import in_pieces
from ams.store.tables import reports, runs, totals
from ams.transport.messages import Stamp

# Beyond these numbers, what has been silent for this long is forgotten.
KEPT_RUNS, KEPT_PROCESSES = 20, 1024  # the processes of each run and domain
SILENT_SECONDS = 3600.0

_BY_HAND = "by-hand-"
_BY_HAND_GAP_SECONDS = 60.0  # processes that name no run are one, unless they are this far apart


@dataclass(slots=True)
class Run:
    """`heard` is its last sign of life. `facts` are the launcher's, if there was one."""

    id: str
    began: float
    heard: float
    received: float = 0.0  # when the catalog last had news of it
    facts: dict[str, Any] = field(default_factory=dict)


class Runs:
    """The runs, for the length of a transaction."""

    def __init__(self, connection: sql.Connection) -> None:
        self._execute = connection.execute
        self._runs = {row.id: Run(*row) for row in self._execute(runs.select())}
        self._changed: set[str] = set()

    def newest_first(self) -> list[Run]:
        return sorted(self._runs.values(), key=lambda run: (run.began, run.id), reverse=True)

    def hear(self, id: str, stamp: Stamp, **facts: Any) -> str:
        """Note a sign of life, and return the id of its run: a made-up one if it names none."""
        id = id or self._by_hand(stamp)
        run = self._runs.setdefault(id, Run(id, stamp.began, stamp.time))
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

    def forget_the_silent(self) -> None:
        """A process's counts stay in the sums of its run, and a run's in those over all runs."""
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
            for piece in in_pieces([row.producer for row in gone]):
                self._execute(reports.delete().where(c.domain == domain, c.producer.in_(piece)))
            if gone:
                earlier = (
                    totals.update().filter_by(**key).where(totals.c.forgotten < gone[-1].heard)
                )
                self._execute(earlier.values(forgotten=gone[-1].heard))

    def _by_hand(self, stamp: Stamp) -> str:
        for run in self.newest_first():
            apart = max(stamp.began - run.heard, run.began - stamp.time)
            if run.id.startswith(_BY_HAND) and apart < _BY_HAND_GAP_SECONDS:
                return run.id
        return f"{_BY_HAND}{stamp.began:.0f}"
