"""Holds collected rows in bounded memory, and cuts them into frames."""

import itertools
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ams.domain.meter import Meter
from ams.domain.rows import PROVENANCE, Rows
from ams.domain.stats import Stats
from ams.link.budget import Budget
from ams.settings import Settings
from ams.transport.frame import FrameId
from ams.transport.interface import Uplink
from ams.transport.messages import FromRank, Origin, Readings, Report, RowsMessage, Stamp

log = logging.getLogger(__name__)

FRAME_BYTES = 1 << 20
MEMORY_BYTES = 8 << 20
_SMALL_BYTES = 4096


class Sender:
    """An executor as the outbox knows it. `origin` is set by its first call."""

    def __init__(self, domain: str) -> None:
        self.domain = domain
        self.stats = Stats()
        self.origin: Origin | None = None


class _Pile:
    """Rows of many calls. Those of small calls are bytes, which cost less than their arrays."""

    def __init__(self, like: Rows) -> None:
        self._like = Rows.concatenate([like[:0]])  # a view would keep those rows alive
        self._parts: list[Rows] = []
        self._inputs, self._outputs, self._provenance = bytearray(), bytearray(), bytearray()

    def add(self, rows: Rows, nbytes: int) -> None:
        if nbytes >= _SMALL_BYTES:
            self._seal()
            self._parts.append(rows)
            return
        self._inputs += rows.inputs.tobytes()
        self._outputs += rows.outputs.tobytes()
        self._provenance += rows.provenance.tobytes()

    def batches(self) -> Iterator[Rows]:
        """In order. Parts are joined up to the size of a frame, and no larger one is copied."""
        self._seal()
        run: list[Rows] = []
        size, row = 0, self._parts[0][:1].nbytes
        for part in self._parts:
            if run and size + row * len(part) > FRAME_BYTES:
                yield Rows.concatenate(run) if run[1:] else run[0]
                run, size = [], 0
            run.append(part)
            size += row * len(part)
        yield Rows.concatenate(run) if run[1:] else run[0]

    def _seal(self) -> None:
        if self._provenance:
            inputs, outputs = self._like.inputs, self._like.outputs
            part = Rows(
                np.frombuffer(self._inputs, inputs.dtype).reshape(-1, inputs.shape[1]),
                np.frombuffer(self._outputs, outputs.dtype).reshape(-1, outputs.shape[1]),
                np.frombuffer(self._provenance, PROVENANCE),
            )
            self._parts.append(part)
            self._inputs, self._outputs, self._provenance = bytearray(), bytearray(), bytearray()


class Outbox:
    """One producer: its frames share a random id and are numbered in turn."""

    def __init__(self, transport: Uplink, settings: Settings) -> None:
        self._transport, self._rank = transport, settings.rank
        self._run, self._host = settings.run, os.uname().nodename
        limited = settings.collect_rate < math.inf
        self._budget = Budget(settings.collect_rate) if limited else None
        self._producer = os.urandom(16).hex()
        self._sequence = itertools.count(1)
        # Numbered apart, since each gap between frames of rows costs the catalog a record.
        self._report_ids = map(partial(FrameId, os.urandom(16).hex()), itertools.count(1))
        self._held: dict[tuple[Sender, np.dtype[Any], np.dtype[Any]], _Pile] = {}
        self._bytes = 0
        self._holding = threading.Lock()
        self._sending = threading.Lock()
        self._warned = False

    def add(self, sender: Sender, rows: Rows) -> None:
        """Take over rows until the next flush. Past the memory limit, the caller sends them."""
        with self._holding:
            if self._budget:
                offered, rows = len(rows), self._budget.sample(rows, time.monotonic())
                sender.stats.sampled_out += offered - len(rows)
                if not len(rows):
                    return
            size = self._bytes + (nbytes := rows.nbytes)
            if size <= MEMORY_BYTES:
                key = (sender, rows.inputs.dtype, rows.outputs.dtype)
                if (pile := self._held.get(key)) is None:
                    pile = self._held[key] = _Pile(rows)
                pile.add(rows, nbytes)
                self._bytes = size
                return
        self.flush()
        with self._sending:
            self._send_rows(sender, rows)

    def flush(self) -> None:
        """Send all that is held. Rows that the transport refuses are dropped and counted."""
        with self._sending:
            with self._holding:
                held, self._held, self._bytes = self._held, {}, 0
            for (sender, *_), pile in held.items():
                for rows in pile.batches():
                    self._send_rows(sender, rows)

    def _send_rows(self, sender: Sender, rows: Rows) -> None:
        assert sender.origin
        began = time.perf_counter()
        step = max(1, FRAME_BYTES * len(rows) // rows.nbytes)
        for start in range(0, len(rows), step):
            piece = rows[start : start + step]
            if not self._send(RowsMessage(self._next_id(), sender.origin, piece, self._rank)):
                sender.stats.dropped += len(piece)
        sender.stats.send_seconds += time.perf_counter() - began

    def report(self, origin: Origin, stats: Stats, began: float) -> bool:
        """Send the counts since `began`, and say whether that worked."""
        stamp = Stamp(self._host, began, time.time())
        return self._send(Report(next(self._report_ids), origin, stats, self._rank, stamp))

    def readings(self, meter: Meter, began: float) -> bool:
        """The same for what the monitors have measured."""
        stamp = Stamp(self._host, began, time.time())
        return self._send(Readings(next(self._report_ids), self._run, meter, self._rank, stamp))

    def _next_id(self) -> FrameId:
        return FrameId(self._producer, next(self._sequence))

    def _send(self, message: FromRank) -> bool:
        try:
            self._transport.send(message.encode())
        except OSError as error:
            if not self._warned:
                log.warning("cannot write frames, so rows are dropped for now: %s", error)
            self._warned = True
            return False
        return True
