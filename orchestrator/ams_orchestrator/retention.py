"""Keeps what a domain has in the store within a limit."""

import logging
from collections.abc import Iterator

from ams.domain.rows import PROVENANCE
from ams.store.archive import Archive
from ams.store.catalog import Entry, EntryType, Transaction

log = logging.getLogger("ams.orchestrator")

KEPT_MODELS = 100
_PAGE = 64


def retain(archive: Archive, domain: str, through: int, limit_bytes: float) -> int:
    """Delete the oldest candidates that training has read, up to version `through`, and models.

    Entries that a user has imported or added with metadata stay, and so does the model in use.
    Returns the number of rows deleted.
    """
    schema, in_use = archive.domain(domain).schema, archive.model_in_use(domain)
    row = 8 * (schema.n_inputs + schema.n_outputs) + PROVENANCE.itemsize
    with archive.catalog.writing() as catalog:
        excess, old = row * catalog.arrivals(domain, 0)[0] - limit_bytes, []
        candidates = _oldest_first(catalog, domain)
        while excess > 0 and (entry := next(candidates, None)) and entry.version <= through:
            if not entry.metadata:
                old.append(entry)
                excess -= row * entry.rows
        if rows := sum(entry.rows for entry in old):
            log.info("%s: deleting the %d oldest rows, which are beyond AMS_KEEP_MB", domain, rows)
        trained = [e for e in catalog.entries(domain, EntryType.MODELS) if "round" in e.metadata]
        serving = in_use and in_use.card.version
        old += [entry for entry in trained[:-KEPT_MODELS] if entry.version != serving]
        for entry in old:
            catalog.remove_entry(entry)
    for entry in old:
        entry.path.unlink(missing_ok=True)
    return rows


def _oldest_first(catalog: Transaction, domain: str) -> Iterator[Entry]:
    """A page at a time, since the stagers wait meanwhile."""
    after = 0
    while page := catalog.entries(domain, EntryType.CANDIDATES, after, _PAGE):
        yield from page
        after = page[-1].version
