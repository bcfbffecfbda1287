"""A rank's end when there is a broker: it exchanges files with its node's relay."""

import errno
import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ams.rabbit.address import Address
from ams.rabbit.spool import Spool
from ams.relay.config import RelayConfig
from ams.relay.folder import RelayFolder, RelayStatus
from ams.relay.supervisor import RelaySupervisor
from ams.settings import Mode, Settings
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication

log = logging.getLogger(__name__)

# Of one rank's frames in the node's folder, which is often in memory. More go to the spool.
NODE_BYTES = 16 << 20
_FROZEN_SECONDS = 10.0
_POLL_SECONDS = 0.01  # while a rank waits, at its start or its end
_REFRESH_SECONDS = 0.25  # otherwise


class RelayUplink:
    """An `Uplink`. If the relay is missing or behind, frames wait in a spool of the rank's own."""

    def __init__(self, settings: Settings) -> None:
        address, spool = Address.of(settings.broker), settings.spool / settings.namespace
        address.check()
        config = RelayConfig(address, settings.namespace, spool)
        self._settings, self._folder, self._spool = settings, RelayFolder(config.key), Spool(spool)
        self._supervisor = RelaySupervisor(config, self._folder)
        self._lock = threading.Lock()
        self._pending: deque[tuple[Path, int]] = deque()  # in the node's folder, with their sizes
        self._pending_bytes = 0
        self._status, self._next_refresh, self._adopted = RelayStatus(), 0.0, False
        self._stored: dict[str, Publication | None] = {}
        log.debug("frames go to %s through the relay in %s", address, self._folder.path)
        self._refresh()

    def send(self, frame: bytes) -> None:
        with self._lock:
            crowded = self._pending_bytes + len(frame) > NODE_BYTES or self._exceeds_limit(frame)
            if crowded or time.monotonic() >= self._next_refresh:
                self._refresh()
            if self._exceeds_limit(frame):
                problem = "the spool is at its limit, AMS_SPOOL_MB"
                raise OSError(errno.EDQUOT, problem, str(self._spool.root))
            if not self._hand_to_relay(frame):
                self._spool.put(frame)

    def news(self, domains: Sequence[str]) -> list[str]:
        if self._spool or time.monotonic() >= self._next_refresh:
            with self._lock:
                self._refresh()
        return self._folder.transport.news(domains) if self._supervisor.has_joined else []

    def latest(self, domain: str, after: int = 0) -> Publication | None:
        if domain not in self._stored:
            self._follow(domain)
        stored = self._stored[domain]
        newer = self._relayed(domain, max(after, stored.sequence if stored else 0))
        return newer or (stored if stored and stored.sequence > after else None)

    def close(self, seconds: float) -> None:
        """The rank waits for the delivery, since a scheduler may end the relay along with it."""
        deadline = time.monotonic() + seconds
        with self._lock:
            self._refresh()
            while not self._is_settled() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                self._refresh()
            self._rescue_pending()
            self._supervisor.leave()
            self._spool.close()
        if waiting := len(self._spool) + self._status.spooled_frames:
            folders = {str(self._spool.root)} if self._spool else set()
            folders |= {self._status.spool} if self._status.spooled_frames else set()
            log.warning(
                "%d frames could not be delivered and wait in %s; the next run sends them, or "
                "`ams import` stores them",
                *(waiting, " and ".join(sorted(folders))),
            )

    def _exceeds_limit(self, frame: bytes) -> bool:
        """The limit covers the relay's spool, and all that this rank may yet add to it."""
        held = self._pending_bytes + self._spool.held_bytes + self._status.spooled_bytes
        in_flight = 0 if self._status.problem or not self._status.connected else NODE_BYTES
        return held + len(frame) > self._settings.spool_bytes + in_flight

    def _hand_to_relay(self, frame: bytes) -> bool:
        if not self._supervisor.has_joined or self._pending_bytes + len(frame) > NODE_BYTES:
            return False
        try:
            self._pending.append((self._folder.transport.add(frame), len(frame)))
        except OSError:
            return False
        self._pending_bytes += len(frame)
        return True

    def _refresh(self) -> None:
        """Learn what the relay has delivered, and give it more of what waits in the spool."""
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        self._supervisor.ensure_running()
        while self._pending and not self._pending[0][0].exists():
            self._pending_bytes -= self._pending.popleft()[1]
        self._status = self._supervisor.status()
        if self._status.connected and not self._adopted:
            self._adopted = True
            if self._status.spool != str(self._spool.root):  # else the relay has done it
                self._spool.adopt()
        while self._status.connected and (spooled := self._spool.take()):
            path, frame = spooled
            if not self._hand_to_relay(frame):
                self._spool.give_back(path)
                break
            self._spool.remove(path)

    def _is_settled(self) -> bool:
        """Whether all is delivered, or nothing more can be."""
        status = self._status
        if status.unreachable:
            return not (self._pending and status.spool)  # a running relay is about to spool them
        return status.connected and not (self._pending or self._spool or status.spooled_frames)

    def _rescue_pending(self) -> None:
        """Move what the relay has not delivered off the node, whose folder may end with the job."""
        while self._pending:
            path, size = self._pending.popleft()
            self._pending_bytes -= size
            try:
                with suppress(FileNotFoundError):
                    self._spool.put(path.read_bytes())
                    path.unlink()
            except OSError as error:
                left = len(self._pending) + 1
                log.error("%d frames stay in %s: the spool fails: %s", left, path.parent, error)
                return

    def _relayed(self, domain: str, after: int) -> Publication | None:
        return self._folder.transport.latest(domain, after) if self._supervisor.has_joined else None

    def _follow(self, domain: str) -> None:
        """Start from the store's model, if this rank can see the store."""
        store, self._stored[domain] = self._settings.store, None
        try:
            self._stored[domain] = DirectoryTransport(store).latest(domain) if store else None
        finally:
            with self._lock:
                self._supervisor.want(domain)
        if self._settings.mode is Mode.FROZEN and not self._stored[domain]:
            self._wait_for_model(domain)  # such a rank asks only once

    def _wait_for_model(self, domain: str) -> None:
        """Wait for a domain's first publication, and for longer while parts keep coming."""
        heard, deadline = 0, time.monotonic() + _FROZEN_SECONDS
        while time.monotonic() < deadline and not self._status.unreachable:
            if self._supervisor.has_joined and self._folder.transport.last_sequence(domain):
                return
            time.sleep(_POLL_SECONDS)
            with self._lock:
                self._refresh()
            if self._status.parts_heard != heard:
                heard, deadline = self._status.parts_heard, time.monotonic() + _FROZEN_SECONDS
