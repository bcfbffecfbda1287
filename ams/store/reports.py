"""The ranks' reports. Their sums are kept up to date, so that no reader has to add them up."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sql

from ams.domain.stats import Stats
from ams.store.database import in_pieces
from ams.store.tables import reports, totals
from ams.transport.messages import Report

_NAMES = [item.name for item in fields(Stats)]
_NOT_SUMS = ("max_weight", "models", "withdrawn")  # a later report covers an earlier one in these


def add_reports(connection: sql.Connection, came: Iterable[Report]) -> None:
    """Keep the last report of each process and domain."""
    in_order = sorted(came, key=lambda report: report.id.sequence)
    latest = {(report.origin.domain, report.id.producer): report for report in in_order}
    gained: dict[tuple[str, str], Stats] = defaultdict(Stats)  # by domain and run
    lost: dict[tuple[str, str], Stats] = defaultdict(Stats)
    replaced = []
    for row in _rows(connection, reports, latest.keys()):
        if row.sequence >= latest[row.domain, row.producer].id.sequence:
            del latest[row.domain, row.producer]
        else:
            lost[row.domain, row.run].merge(_stats(row.stats))
            replaced.append((row.domain, row.producer))
    for report in latest.values():
        gained[report.origin.domain, report.origin.run].merge(report.stats)
    _replace(connection, reports, replaced, list(map(_record, latest.values())))
    _update_totals(connection, _by_scope(gained), _by_scope(lost))


def summed(connection: sql.Connection, run: str | None) -> dict[str, Stats]:
    query = totals.select().filter_by(scope=_scope(run)).order_by("domain")
    return {row.domain: _stats(row.stats) for row in connection.execute(query)}


def _record(report: Report) -> dict[str, Any]:
    return {
        "domain": report.origin.domain,
        "producer": report.id.producer,
        "sequence": report.id.sequence,
        "run": report.origin.run,
        "stats": _json(report.stats),
    }


def _scope(run: str | None) -> str:
    return "all" if run is None else f"run {run}"


def _by_scope(by_run: dict[tuple[str, str], Stats]) -> dict[tuple[str, str], Stats]:
    sums: dict[tuple[str, str], Stats] = defaultdict(Stats)
    for (domain, run), stats in by_run.items():
        for each in (run, None):
            sums[domain, _scope(each)].merge(stats)
    return sums


def _update_totals(
    connection: sql.Connection,
    gained: dict[tuple[str, str], Stats],
    lost: dict[tuple[str, str], Stats],
) -> None:
    keys = {*gained, *lost}
    old = {(row.domain, row.scope): _stats(row.stats) for row in _rows(connection, totals, keys)}
    records = []
    for key in keys:
        total = old.get(key) or Stats()
        total.merge(gained[key])
        counts = _json(total)
        for name in set(_NAMES).difference(_NOT_SUMS):
            counts[name] = _less(counts[name], getattr(lost[key], name))
        records.append({"domain": key[0], "scope": key[1], "stats": counts})
    _replace(connection, totals, list(old), records)


def _less(total: Any, part: Any) -> Any:
    """Subtract counts, however they are nested."""
    if isinstance(total, dict):
        return total | {key: _less(total[key], part[key]) for key in total.keys() & part.keys()}
    if isinstance(total, list | tuple):
        return [*map(_less, total, part), *total[len(part) :]]
    return total - min(part, total)  # rounding must not leave less than nothing


def _json(stats: Stats) -> dict[str, Any]:
    return {name: getattr(stats, name) for name in _NAMES}


def _stats(data: dict[str, Any]) -> Stats:
    """It was checked on its way in."""
    stats = Stats(**{name: data[name] for name in _NAMES if name in data})
    stats.checks = {sequence: tuple(counts) for sequence, counts in stats.checks.items()}
    return stats


def _rows(
    connection: sql.Connection, table: sql.Table, keys: Iterable[tuple[str, str]]
) -> list[Any]:
    """The rows with these primary keys."""
    first, second = table.primary_key.columns
    found: list[Any] = []
    # A query for each domain, since SQLite would use no index for a list of pairs.
    for domain, group in groupby(sorted(keys), itemgetter(0)):
        for piece in in_pieces([key[1] for key in group]):
            found += connection.execute(table.select().where(first == domain, second.in_(piece)))
    return found


def _replace(
    connection: sql.Connection,
    table: sql.Table,
    keys: list[tuple[str, str]],
    records: list[dict[str, Any]],
) -> None:
    first, second = table.primary_key.columns
    if keys:
        delete = table.delete().where(first == sql.bindparam("a"), second == sql.bindparam("b"))
        connection.execute(delete, [{"a": a, "b": b} for a, b in keys])
    if records:
        connection.execute(table.insert(), records)
