"""Batches the frames of a transport for the writer, and acknowledges them after the commit."""

import logging
import math
import threading
import time
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from ams.errors import BrokerError
from ams.store.locks import file_lock
from ams.transport.interface import Control, Downlink
from ams_stage.policies import Submit
from ams_stage.writer import StagingTotals

log = logging.getLogger("ams.stage")

FLUSH_BYTES = 16 << 20
_POLL_SECONDS = (0.002, 0.02)  # while frames keep coming, and otherwise
_IDLE_SECONDS = 1.0


def flush_interval(age: float) -> float:
    """The seconds between commits, for a stager of this `age`.

    It is short at first, for an early model, and grows so that a long run makes fewer files.
    """
    return min(5.0, max(0.15, age / 200))


@contextmanager
def shared_stage_lock(store: Path) -> Iterator[None]:
    """The lock that all stagers of a store share, and that maintenance takes exclusively."""
    with file_lock(store, "stage", "the catalog is being changed", shared=True):
        yield


class Stager:
    """The loop that receives one batch of frames while the one before is being committed.

    A kill at any moment loses nothing, since unacknowledged frames are delivered again.
    """

    def __init__(self, source: Downlink, submit: Submit, control: Control | None = None) -> None:
        self._source, self._submit, self._control = source, submit, control
        self._staged = StagingTotals()
        self.meter = self._staged.meter
        self._running, self._drained = True, False
        self._frames: list[bytes] = []
        self._tags: list[Hashable] = []
        self._bytes = self._taken = 0
        self._writing: tuple[Future[StagingTotals], list[Hashable]] | None = None
        self._began = self._since = time.monotonic()

    def run(self, stop: threading.Event, *, until_idle: bool = False) -> StagingTotals:
        """Stage until `stop` is set, and then drain the frames that were waiting at that moment.

        With `until_idle`, it also returns as soon as no frame is waiting.
        """
        quota = math.inf
        try:
            while self._taken < quota:
                if quota == math.inf and stop.is_set():
                    quota = self._taken + self._source.waiting()
                received = self._receive()
                if not received and (until_idle or stop.is_set()) and not self._source.waiting():
                    self._drained = True
                    break
                time.sleep(_POLL_SECONDS[0 if received or self._writing else 1])
        except BrokerError as error:
            if error.final or not stop.is_set():
                raise
            log.warning("stopping without a drain: %s", error)
        finally:
            self._running = False
        self._flush()
        self._await_commit()
        return self._staged

    def waiting(self) -> int | None:
        """The number of frames still to come, or None if that is unknown. Thread-safe."""
        if self._running:
            return self._source.waiting()
        return 0 if self._drained else None

    def _receive(self) -> bool:
        before = self._taken
        for tag, data in self._source.receive():
            if not self._tags:
                self._since = time.monotonic()
            self._frames.append(data)
            self._tags.append(tag)
            self._bytes += len(data)
            self._taken += 1
            if self._bytes >= FLUSH_BYTES or 3 * len(self._tags) >= self._source.window:
                self._flush()
        if self._writing and self._writing[0].done():
            self._await_commit()
        now = time.monotonic()
        # An idle stager submits empty batches, so that a user action still learns of new models.
        if now - self._since >= (
            flush_interval(now - self._began) if self._tags else _IDLE_SECONDS
        ):
            self._flush()
        return self._taken > before

    def _flush(self) -> None:
        self._await_commit()
        self._writing = (self._submit(self._frames), self._tags)
        self._frames, self._tags, self._bytes, self._since = [], [], 0, time.monotonic()

    def _await_commit(self) -> None:
        """Wait for the batch that is being written, and acknowledge its frames."""
        if self._writing:
            (future, tags), self._writing = self._writing, None
            staged = future.result()
            if tags:
                with self.meter.timing("acknowledge"):
                    self._source.acknowledge(tags)
            self._staged.add(staged)
            if self._control:
                for domain, rows in staged.rows.items():
                    self._control.notify(domain, rows)
