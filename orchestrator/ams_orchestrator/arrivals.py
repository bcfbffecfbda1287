"""Counts each domain's stored rows, without adding up all its shards at every survey."""

from dataclasses import dataclass

from ams.store.catalog import EntryType, Transaction


@dataclass
class Count:
    through: int  # the highest version that training has read
    last: int = 0  # the highest version that is counted
    rows: int = 0
    new_misses: int = 0  # above `through`


class Arrivals:
    """While an orchestrator runs, shards are only added, except by its own retention."""

    def __init__(self) -> None:
        self._counts: dict[str, Count] = {}

    def count(self, catalog: Transaction, through: dict[str, int]) -> dict[str, Count]:
        """For the domains of `through`. Only one that has changed costs a query."""
        last = catalog.last_versions(EntryType.CANDIDATES)
        for name, version in through.items():
            count = self._counts.setdefault(name, Count(version))
            if count.last != last.get(name, 0):
                rows, misses = catalog.arrivals(name, count.last)
                count.rows += rows
                count.new_misses += misses
            if count.through != version or count.last < min(version, last.get(name, 0)):
                count.new_misses = catalog.arrivals(name, version)[1]
            count.through, count.last = version, last.get(name, 0)
        return self._counts

    def deleted(self, domain: str, rows: int) -> None:
        """Rows that training had read."""
        self._counts[domain].rows -= rows
