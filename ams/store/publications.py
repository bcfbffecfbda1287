"""Publishes models to the ranks, and keeps the catalog's record of the version in use.

A publication is written inside the transaction that records it: file first, as for a shard. A crash
before the commit thus leaves a publication that is newer than the record, and so does a release of
AMS that keeps no record. Ranks obey that publication, so it overrules the record until the next
publication, registration or rebuild brings the record up to date.
"""

import time
from dataclasses import replace

from ams.errors import FormatError
from ams.store.catalog import ModelInUse, Transaction
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication, StreamHeader


class Publications:
    """A store's `exchange/published/` folder, together with the catalog's record of it."""

    def __init__(self, directory: DirectoryTransport) -> None:
        self._directory = directory

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        """The domain's newest publication, if it is readable and its sequence exceeds `after`."""
        try:
            return self._directory.latest(domain, after)
        except FormatError:
            return None

    def publish(self, catalog: Transaction, publication: Publication) -> None:
        """Give a publication the next sequence number, write it and record it."""
        # Numbered by the clock, so that it also outranks what a broker keeps of an earlier store.
        sequence = max(time.time_ns(), self._directory.last_sequence(publication.domain) + 1)
        self._directory.publish(replace(publication, sequence=sequence))
        catalog.set_model_in_use(publication.domain, ModelInUse(publication.version, sequence))

    def register(
        self, catalog: Transaction, stream: StreamHeader, stated_at: float | None = None
    ) -> str | None:
        """Register a domain, and publish its schema if it is new. Returns any conflict in words."""
        if conflict := catalog.register(stream, stated_at):
            return conflict
        latest = self.latest(stream.domain)
        if latest and latest.schema:
            catalog.set_model_in_use(stream.domain, ModelInUse(latest.version, latest.sequence))
        else:
            schema = catalog.domains(stream.domain)[stream.domain].schema
            self.publish(catalog, Publication(0, stream.domain, schema))
        return None

    def in_use(self, catalog: Transaction, domain: str) -> ModelInUse:
        """The catalog's record, unless a newer publication overrules it."""
        recorded = catalog.model_in_use(domain)
        newer = self.latest(domain, recorded.sequence)
        return ModelInUse(newer.version, newer.sequence) if newer else recorded

    def update_record(self, catalog: Transaction, domain: str) -> None:
        """Record a publication that the catalog has missed."""
        catalog.set_model_in_use(domain, self.in_use(catalog, domain))
