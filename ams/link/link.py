"""The one thread that a process runs for each store that it uses."""

import atexit
import logging
import os
import sys
import threading
import time
from queue import Empty, SimpleQueue

from ams.floats import quiet_floats
from ams.link.channel import Channel
from ams.link.outbox import Outbox, Sender
from ams.settings import Mode, Settings
from ams.transport.directory import DirectoryTransport
from ams.transport.interface import Transport

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
REPORT_SECONDS = 0.5
DELIVERY_SECONDS = 30.0

_links: dict[Settings, "Link"] = {}
_registry = threading.Lock()  # guards _links, and each link's channels and senders


class Link:
    """Shared by the executors of a process. It ends when the last of them closes."""

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._channels: dict[str, Channel] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.outbox = Outbox(self._transport)
        self._requests: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        for channel in self._channels.values():
            channel.forget_counts()

    @classmethod
    def attach(cls, settings: Settings, sender: Sender) -> tuple["Link", Channel]:
        """Join the store's link. The stored model is on offer when this returns."""
        assert settings.store
        with _registry:
            if settings not in _links:
                _links[settings] = cls(settings, DirectoryTransport(settings.store))
            link = _links[settings]
            if sender.domain not in link._channels:
                channel = Channel(sender.domain)
                link._refresh(channel)
                link._channels[sender.domain] = channel
            channel = link._channels[sender.domain]
            channel.senders.append(sender)
        return link, channel

    def detach(self, sender: Sender) -> None:
        """Deliver what the sender collected, and leave."""
        self.deliver()
        with _registry:
            self._channels[sender.domain].retire(sender)
            if not any(channel.senders for channel in self._channels.values()):
                del _links[self._settings]
                self._requests.put(None)

    def keep_running(self) -> None:
        """Start the thread at the first call of a process, forked or not."""
        if self._thread:
            return
        with _registry:
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="ams-link", daemon=True)
                self._thread.start()
                # Workers of multiprocessing leave by os._exit, which skips atexit.
                if workers := sys.modules.get("multiprocessing.util"):
                    workers.Finalize(None, _deliver_all, exitpriority=0)

    def hurry(self) -> threading.Event:
        """Have rows and counts sent now; the event says when they are."""
        done = threading.Event()
        self._requests.put(done)
        return done

    def deliver(self) -> None:
        """Wait, within a limit, until all that was collected has left the process."""
        if self._thread and not self.hurry().wait(DELIVERY_SECONDS):
            log.warning("gave up on delivering rows after %.0f s", DELIVERY_SECONDS)

    def _refresh(self, channel: Channel) -> None:
        with quiet_floats():
            channel.refresh(self._transport, load=self._settings.mode is not Mode.COLLECT)

    def _run(self) -> None:
        reported = 0.0
        with quiet_floats():  # a thread inherits the traps of the one that started it
            while True:
                try:
                    request = self._requests.get(timeout=TICK_SECONDS)
                    if request is None:
                        return
                except Empty:
                    request = None
                due = bool(request) or time.monotonic() - reported > REPORT_SECONDS
                try:
                    self._tick(report=due)
                except Exception:  # nothing here may end the deliveries or the simulation
                    log.exception("the background thread failed, and tries again")
                if due:
                    reported = time.monotonic()
                if request:
                    request.set()

    def _tick(self, *, report: bool) -> None:
        self.outbox.flush()
        with _registry:
            channels = list(self._channels.values())
            totals = [(channel, *channel.totals()) for channel in channels if report]
        for channel, origin, total in totals:
            channel.report(self.outbox, origin, total)
        if self._settings.mode is not Mode.FROZEN:
            for channel in channels:
                self._refresh(channel)


def _deliver_all() -> None:
    for link in list(_links.values()):
        link.deliver()


def _after_fork() -> None:
    global _registry
    _registry = threading.Lock()
    for link in _links.values():
        link._start_afresh()


atexit.register(_deliver_all)
os.register_at_fork(after_in_child=_after_fork)
