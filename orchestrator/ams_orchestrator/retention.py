"""Deletes a domain's oldest rows and models, to keep the store within AMS_KEEP_MB."""

import logging
from collections.abc import Iterator

from ams.data.rows import PROVENANCE
from ams.store.catalog import Entry, EntryType, Transaction
from ams.store.writer import StoreWriter

log = logging.getLogger("ams.orchestrator")

KEPT_MODELS = 100
_PAGE = 64


def apply_retention(store: StoreWriter, domain: str, through: int, limit_bytes: float) -> int:
    """Delete old candidates, up to version `through`, and models beyond `KEPT_MODELS`.

    Entries that a user has imported or added with metadata stay. So do the shards that training has
    skipped, and the model in use. Returns the number of rows deleted.
    """
    schema, in_use = store.domain(domain).schema, store.version_in_use(domain)
    row = 8 * (schema.n_inputs + schema.n_outputs) + PROVENANCE.itemsize
    with store.catalog.writing() as catalog:
        excess, old = row * catalog.count_candidates(domain, 0)[0] - limit_bytes, []
        candidates = _read_by_training(catalog, domain, through)
        while excess > 0 and (entry := next(candidates, None)):
            if not entry.metadata:
                old.append(entry)
                excess -= row * entry.rows
        if excess > 0 and (skipped := len(catalog.skipped(domain))):
            kept = f"it keeps {skipped:,} shards that training has skipped"
            log.warning("%s: the store is beyond AMS_KEEP_MB, since %s", domain, kept)
        if rows := sum(entry.rows for entry in old):
            log.info("%s: deleting the %d oldest rows, which are beyond AMS_KEEP_MB", domain, rows)
        trained = [e for e in catalog.entries(domain, EntryType.MODELS) if "round" in e.metadata]
        old += [entry for entry in trained[:-KEPT_MODELS] if entry.version != in_use]
        for entry in old:
            catalog.remove_entry(entry)
    for entry in old:
        entry.path.unlink(missing_ok=True)
    return rows


def _read_by_training(catalog: Transaction, domain: str, through: int) -> Iterator[Entry]:
    """The candidates that training has read, oldest first.

    They are fetched in pages, since the stagers are locked out during this transaction.
    """
    stored, skipped = catalog.row_counts(domain, EntryType.CANDIDATES, 0), catalog.skipped(domain)
    read = [version for version in stored if version <= through and version not in skipped]
    for start in range(0, len(read), _PAGE):
        yield from catalog.entries_by_version(
            domain, EntryType.CANDIDATES, read[start : start + _PAGE]
        )
