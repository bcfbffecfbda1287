"""Turns the frames of a transport into committed shards."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from ams.domain.rows import Rows
from ams.errors import FormatError
from ams.store.archive import Archive, holding
from ams.store.shard import Shard
from ams.transport.frame import FrameId
from ams.transport.interface import Delivery, Transport
from ams.transport.messages import Origin, Report, RowsMessage, decode_from_rank

log = logging.getLogger("ams.stage")

FLUSH_BYTES = 32 << 20
POLL_SECONDS = 0.03


def flush_interval(age: float) -> float:
    """Short while a run is young and each second counts, longer when files would pile up."""
    return min(5.0, max(0.15, age / 200))


@dataclass
class Staged:
    """What a stager has done."""

    rows: int = 0
    shards: int = 0
    quarantined: int = 0


class Stager:
    """Acknowledges a frame only once it is committed, so a kill at any moment loses nothing."""

    def __init__(self, archive: Archive, transport: Transport) -> None:
        self._archive, self._transport = archive, transport
        self._staged = Staged()
        self._conflicts: dict[Origin, str | None] = {}
        self._rows: dict[Origin, dict[FrameId, Rows]] = defaultdict(dict)
        self._reports: list[Report] = []
        self._tags: list[Hashable] = []
        self._bytes = 0
        self._oldest = 0.0

    def run(self, stop: threading.Event) -> Staged:
        """Stage until `stop` is set, then take in what has arrived by then."""
        began = time.monotonic()
        with holding(self._archive.root, "stage", "the catalog is being changed", shared=True):
            while True:
                last_pass = stop.is_set()
                for delivery in self._transport.receive():
                    self._take(delivery)
                    if self._bytes >= FLUSH_BYTES:
                        self._flush()
                now = time.monotonic()
                if self._tags and (last_pass or now - self._oldest >= flush_interval(now - began)):
                    self._flush()
                if last_pass:
                    return self._staged
                time.sleep(POLL_SECONDS)

    def _take(self, delivery: Delivery) -> None:
        try:
            message = decode_from_rank(delivery.data)
            if message.origin not in self._conflicts:
                self._conflicts[message.origin] = self._archive.register(message.origin)
            if isinstance(message, RowsMessage):
                if conflict := self._conflicts[message.origin]:
                    raise FormatError(f"{message.origin.domain}: {conflict}")
                self._rows[replace(message.origin, rank=0)][message.id] = message.rows
            else:
                self._reports.append(message)
        except FormatError as error:
            log.warning("a frame goes to quarantine: %s", error)
            self._archive.quarantine(delivery.data, str(error))
            self._staged.quarantined += 1
        if not self._tags:
            self._oldest = time.monotonic()
        self._tags.append(delivery.tag)
        self._bytes += len(delivery.data)

    def _flush(self) -> None:
        for origin, frames in self._rows.items():
            counts = {id: len(rows) for id, rows in frames.items()}
            shard = Shard(origin, Rows.concatenate(list(frames.values())), counts)
            if entry := self._archive.commit_shard(shard):
                log.debug("%s: committed %d rows", origin.domain, entry.rows)
                self._staged.rows += entry.rows
                self._staged.shards += 1
        if self._reports:
            with self._archive.catalog.writing() as catalog:
                for report in self._reports:
                    catalog.add_report(report)
        self._transport.acknowledge(self._tags)
        self._rows.clear()
        self._reports, self._tags, self._bytes = [], [], 0
