"""Holds collected rows in bounded memory, and cuts them into frames."""

import itertools
import logging
import math
import threading
import time
import uuid
from collections import defaultdict

from ams.domain.rows import Rows
from ams.domain.stats import Stats
from ams.link.budget import Budget
from ams.settings import Settings
from ams.transport.frame import FrameId
from ams.transport.interface import Uplink
from ams.transport.messages import Origin, Report, RowsMessage

log = logging.getLogger(__name__)

FRAME_BYTES = 1 << 20
MEMORY_BYTES = 8 << 20
_BOOKKEEPING_BYTES = 600  # what the Python objects of one call's rows take


class Sender:
    """An executor as the outbox knows it. `origin` is set by its first call."""

    def __init__(self, domain: str) -> None:
        self.domain = domain
        self.stats = Stats()
        self.origin: Origin | None = None


class Outbox:
    """One producer: its frames share a random id and are numbered in turn."""

    def __init__(self, transport: Uplink, settings: Settings) -> None:
        self._transport, self._rank = transport, settings.rank
        limited = settings.collect_rate < math.inf
        self._budget = Budget(settings.collect_rate, time.monotonic()) if limited else None
        self._producer = uuid.uuid4().hex
        self._sequence = itertools.count(1)
        self._held: dict[Sender, list[Rows]] = defaultdict(list)
        self._bytes = 0
        self._holding = threading.Lock()
        self._sending = threading.Lock()
        self._warned = False

    def add(self, sender: Sender, rows: Rows) -> None:
        """Keep rows for the next flush. Past the memory limit, the caller does the flush."""
        with self._holding:
            if self._budget:
                offered, rows = len(rows), self._budget.sample(rows, time.monotonic())
                sender.stats.sampled_out += offered - len(rows)
                if not len(rows):
                    return
            self._held[sender].append(rows)
            self._bytes += rows.nbytes + _BOOKKEEPING_BYTES
            full = self._bytes > MEMORY_BYTES
        if full:
            self.flush()

    def flush(self) -> None:
        """Send all that is held. Rows that the transport refuses are dropped and counted."""
        with self._sending:
            with self._holding:
                held, self._held, self._bytes = self._held, defaultdict(list), 0
            for sender, parts in held.items():
                assert sender.origin
                rows = Rows.concatenate(parts) if len(parts) > 1 else parts[0]
                step = max(1, FRAME_BYTES * len(rows) // rows.nbytes)
                for start in range(0, len(rows), step):
                    piece = rows[start : start + step]
                    if not self._send(
                        RowsMessage(self._next_id(), sender.origin, piece, self._rank)
                    ):
                        sender.stats.dropped += len(piece)

    def report(self, origin: Origin, stats: Stats) -> bool:
        """Send counts, and say whether that worked."""
        return self._send(Report(self._next_id(), origin, stats, self._rank))

    def _next_id(self) -> FrameId:
        return FrameId(self._producer, next(self._sequence))

    def _send(self, message: RowsMessage | Report) -> bool:
        try:
            self._transport.send(message.encode())
        except OSError as error:
            if not self._warned:
                log.warning("cannot write frames, so rows are dropped for now: %s", error)
            self._warned = True
            return False
        return True
