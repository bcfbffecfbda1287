"""Records the ranks' reports, and keeps running totals so that readers need not sum them.

A report is cumulative for its process, so the totals gain its difference from the one before.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sql

from ams.data.meter import Meter
from ams.data.stats import Stats
from ams.data.timeline import Timeline
from ams.store.database import in_batches
from ams.store.runs import RunTable
from ams.store.tables import ALL_RUNS, MONITORS, reports, totals
from ams.transport.messages import Readings, Report

_Key = tuple[str, str]  # a domain, and a producer or a run


@dataclass
class _RunningTotal:
    """A row of the table `totals`, decoded."""

    counts: Any  # a Meter for MONITORS, and otherwise Stats
    timeline: Timeline = field(default_factory=Timeline)
    processes: int = 0
    forgotten: float = -1.0


def add_reports(connection: sql.Connection, incoming: Iterable[Report | Readings]) -> None:
    """Record reports. One that is older than its process's last is ignored."""
    in_order = sorted(incoming, key=lambda report: report.id.sequence)
    keys = [(_domain(report), report.id.producer) for report in in_order]
    last = {(row[0], row[1]): row._asdict() for row in _rows(connection, reports, set(keys))}
    stored, runs, updates = set(last), RunTable(connection), []
    for key, report in zip(keys, in_order, strict=True):
        before = last.get(key)
        if not before or before["sequence"] < report.id.sequence:
            stated = report.stream.run if isinstance(report, Report) else report.run
            run = runs.touch(before["run"] if before else stated, report.stamp)
            last[key] = _record(report, run)
            updates.append((report, before, run))

    changed = {(_domain(report), report.id.producer) for report, _, _ in updates}
    _replace(connection, reports, changed & stored, [last[key] for key in changed])
    _add_to_totals(connection, updates)
    runs.save()
    if changed - stored:
        runs.prune()


def total_stats(connection: sql.Connection, run: str | None) -> dict[str, Stats]:
    """Each domain's counters, summed over one run, or over all runs for None."""
    c = totals.c
    query = sql.select(c.domain, c.counts).where(c.run == (run or ALL_RUNS), c.domain != MONITORS)
    return {
        domain: Stats.from_json(data)
        for domain, data in connection.execute(query.order_by(c.domain))
    }


def _add_to_totals(
    connection: sql.Connection, updates: list[tuple[Report | Readings, dict[str, Any] | None, str]]
) -> None:
    keys = {(_domain(report), each) for report, _, run in updates for each in (run, ALL_RUNS)}
    sums = {(row.domain, row.run): _total(row) for row in _rows(connection, totals, keys)}
    stored = set(sums)
    for report, before, run in updates:
        domain, stamp, delta = _domain(report), report.stamp, _counts(report)
        kind = type(delta)
        total, overall = (
            sums.setdefault((domain, each), _RunningTotal(kind())) for each in (run, ALL_RUNS)
        )
        if before:
            delta = delta.since(kind.from_json(before["counts"]))
        elif stamp.began <= total.forgotten:
            continue  # a pruned report of this process may be in the total already
        else:
            total.processes += 1
        total.counts.merge(delta)
        overall.counts.merge(delta)
        if isinstance(delta, Stats):
            total.timeline.add(delta, before["heard"] if before else stamp.began, stamp.time)
    _replace(connection, totals, stored, [_total_record(*item) for item in sums.items()])


def _domain(report: Report | Readings) -> str:
    return report.stream.domain if isinstance(report, Report) else MONITORS


def _counts(report: Report | Readings) -> Any:
    return report.stats if isinstance(report, Report) else report.meter


def _record(report: Report | Readings, run: str) -> dict[str, Any]:
    return {
        "domain": _domain(report),
        "producer": report.id.producer,
        "sequence": report.id.sequence,
        "run": run,
        "rank": report.rank,
        "host": report.stamp.host,
        "began": report.stamp.began,
        "heard": report.stamp.time,
        "received": time.time(),
        "seconds": report.stats.total_seconds if isinstance(report, Report) else 0.0,
        "counts": _counts(report).to_json(),
    }


def _total(row: Any) -> _RunningTotal:
    counts = (Meter if row.domain == MONITORS else Stats).from_json(row.counts)
    return _RunningTotal(
        counts, Timeline.decode(row.timeline, row.steps), row.processes, row.forgotten
    )


def _total_record(key: _Key, total: _RunningTotal) -> dict[str, Any]:
    timeline, steps = total.timeline.encode()
    return {
        "domain": key[0],
        "run": key[1],
        "counts": total.counts.to_json(),
        "timeline": timeline,
        "steps": steps,
        "processes": total.processes,
        "forgotten": total.forgotten,
    }


def _rows(connection: sql.Connection, table: sql.Table, keys: Iterable[_Key]) -> list[Any]:
    """The rows with these primary keys."""
    first, second = table.primary_key.columns
    found: list[Any] = []
    # A query for each domain, since SQLite would use no index for a list of pairs.
    for domain, group in groupby(sorted(keys), itemgetter(0)):
        for batch in in_batches([key[1] for key in group]):
            found += connection.execute(table.select().where(first == domain, second.in_(batch)))
    return found


def _replace(
    connection: sql.Connection,
    table: sql.Table,
    keys: Collection[_Key],
    records: list[dict[str, Any]],
) -> None:
    first, second = table.primary_key.columns
    if keys:
        delete = table.delete().where(first == sql.bindparam("a"), second == sql.bindparam("b"))
        connection.execute(delete, [{"a": a, "b": b} for a, b in keys])
    if records:
        connection.execute(table.insert(), records)
