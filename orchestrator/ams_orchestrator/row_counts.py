"""Counts each domain's stored rows incrementally, so that polling does not sum all its shards."""

from dataclasses import dataclass

from ams.store.catalog import EntryType, Transaction


@dataclass
class RowCount:
    """A domain's stored rows, and its misses that training has not read yet."""

    through: int  # the highest version that training has read
    last: int = 0  # the highest version that is counted
    rows: int = 0
    new_misses: int = 0  # above `through`


class RowCounter:
    """Keeps a `RowCount` for each domain.

    It relies on shards only being added while the orchestrator runs. The orchestrator reports its
    own deletions through `deleted`.
    """

    def __init__(self) -> None:
        self._counts: dict[str, RowCount] = {}

    def count(self, catalog: Transaction, through: dict[str, int]) -> dict[str, RowCount]:
        """Update the counts. `through` has the last version that each domain's training read."""
        last = catalog.last_versions(EntryType.CANDIDATES)
        for name, version in through.items():
            count = self._counts.setdefault(name, RowCount(version))
            if count.last != last.get(name, 0):
                rows, misses = catalog.count_candidates(name, count.last)
                count.rows += rows
                count.new_misses += misses
            if count.through != version or count.last < min(version, last.get(name, 0)):
                count.new_misses = catalog.count_candidates(name, version)[1]
            count.through, count.last = version, last.get(name, 0)
        return self._counts

    def deleted(self, domain: str, rows: int) -> None:
        """Subtract rows that retention has deleted, all of which training had read."""
        self._counts[domain].rows -= rows
