"""The ids of the frames that were ever stored, kept as ranges of each producer's numbers.

No id is ever forgotten, since a spool can be sent years later. A producer numbers its frames in
turn, so all that it has sent takes one record, and one more for each gap.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sql

from ams.store.database import in_batches
from ams.store.tables import frames
from ams.transport.frame import FrameId


class IdRange(NamedTuple):
    """A producer's sequence numbers from `low` to `high`, both included."""

    producer: str
    low: int
    high: int


def _merged(spans: Iterable[IdRange]) -> list[IdRange]:
    """The fewest ranges that hold the same ids, sorted."""
    result: list[IdRange] = []
    for span in sorted(spans):
        last = result[-1] if result else None
        if last and last.producer == span.producer and span.low <= last.high + 1:
            result[-1] = IdRange(last.producer, last.low, max(last.high, span.high))
        else:
            result.append(span)
    return result


def known_frames(connection: sql.Connection, ids: Iterable[FrameId]) -> set[FrameId]:
    """Those of `ids` that have been stored before."""
    numbers = _by_producer(ids)
    known = set()
    for producer, low, high in _adjacent_ranges(connection, numbers):
        wanted = numbers[producer]
        inside = wanted[bisect_left(wanted, low) : bisect_right(wanted, high)]
        known |= {FrameId(producer, number) for number in inside}
    return known


def add_frames(connection: sql.Connection, ids: Iterable[FrameId]) -> None:
    numbers = _by_producer(ids)
    old = set(_adjacent_ranges(connection, numbers))
    incoming = [IdRange(name, number, number) for name, each in numbers.items() for number in each]
    new = set(_merged([*old, *incoming]))
    if gone := [{"name": span.producer, "end": span.high} for span in old - new]:
        key = frames.c.producer == sql.bindparam("name"), frames.c.high == sql.bindparam("end")
        connection.execute(frames.delete().where(*key), gone)
    if added := [span._asdict() for span in new - old]:
        connection.execute(frames.insert(), added)


def _by_producer(ids: Iterable[FrameId]) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for producer, number in ids:
        numbers[producer].append(number)
    return {producer: sorted(each) for producer, each in numbers.items()}


def _adjacent_ranges(connection: sql.Connection, numbers: dict[str, list[int]]) -> list[IdRange]:
    """The stored ranges that touch or overlap each producer's lowest to highest number."""
    # Raw SQL, since SQLAlchemy would compile a VALUES list anew for every query.
    row = "(?, ?, ?)" if connection.dialect.paramstyle == "qmark" else "(%s, %s, %s)"
    found = []
    for batch in in_batches([(name, each[0], each[-1]) for name, each in numbers.items()]):
        query = (
            f"WITH wanted (producer, low, high) AS (VALUES {', '.join([row] * len(batch))}) "
            "SELECT f.producer, f.low, f.high FROM wanted w CROSS JOIN frames f "
            "WHERE f.producer = w.producer AND f.high >= w.low - 1 AND f.low - 1 <= w.high"
        )
        values = tuple(value for extent in batch for value in extent)
        found += [IdRange(*span) for span in connection.exec_driver_sql(query, values)]
    return found
