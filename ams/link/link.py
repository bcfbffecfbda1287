"""The one thread that a process runs for each store or broker that it uses."""

import atexit
import logging
import os
import threading
import time
from queue import Empty, SimpleQueue

from ams.domain.meter import Meter
from ams.floats import quiet_floats
from ams.link.channel import Channel
from ams.link.exits import deliver_at_exit
from ams.link.outbox import Outbox, Sender
from ams.link.world import check_world
from ams.settings import Mode, Settings
from ams.transport.directory import DirectoryTransport
from ams.transport.interface import Uplink

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
DELIVERY_SECONDS = 25.0  # which leaves time to hang up within 30 s

_links: dict[Settings, "Link"] = {}
_registry = threading.Lock()  # guards _links, and each link's channels and senders


def report_interval(ranks: int) -> float:
    """Long enough that all ranks together send about 200 reports a second for each domain."""
    return min(30.0, max(0.5, ranks / 200))


def flush_interval(ranks: int) -> float:
    """Likewise for about 1,000 frames of rows: a broker's limit is in messages, not in bytes."""
    return min(30.0, ranks / 1000)


def news_interval(ranks: int) -> float:
    """Likewise for about 200 looks for new models, where each is a call to a shared file system."""
    return min(5.0, max(0.2, ranks / 200))


class Link:
    """Shared by the executors and monitors of a process.

    It ends when the last executor closes, or with the process if a monitor has been used.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channels: dict[str, Channel] = {}
        self.abandoned: SimpleQueue[Sender] = SimpleQueue()  # of executors that were not closed
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._uplink: Uplink | None = None  # a forked process needs its own connections
        self._requests: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._meter: Meter | None = None
        self._metered_from, self._sent = 0.0, Meter()
        for channel in self._channels.values():
            channel.forget_counts()

    @classmethod
    def attach(cls, settings: Settings, sender: Sender) -> tuple["Link", Channel]:
        """Join the link. A model that is in the store is on offer when this returns."""
        with _registry:
            link = cls._shared(settings)
            if sender.domain not in link._channels:
                channel = Channel(sender.domain)
                link._refresh(channel)
                link._channels[sender.domain] = channel
            channel = link._channels[sender.domain]
            channel.senders.append(sender)
        return link, channel

    @classmethod
    def meter_for(cls, settings: Settings) -> Meter:
        """What is added to this reaches the store."""
        with _registry:
            link = cls._shared(settings)
            if link._meter is None:
                link._meter, link._metered_from = Meter(), time.time()
            meter = link._meter
        link.keep_running()
        return meter

    @classmethod
    def _shared(cls, settings: Settings) -> "Link":
        link = _links.get(settings) or cls(settings)
        link._connect()
        _links[settings] = link
        return link

    def detach(self, sender: Sender) -> None:
        """Hand over what the sender collected, and leave."""
        with _registry:
            senders = sum(len(channel.senders) for channel in self._channels.values())
            last = senders == 1 and self._meter is None
            if last:
                del _links[self._settings]
        if last:
            self._finish()
            return
        self._hand_over()
        with _registry:
            self._channels[sender.domain].retire(sender)

    def keep_running(self) -> None:
        """Start the thread at the first call of a process, forked or not."""
        if self._thread:
            return
        with _registry:
            if not self._thread:
                self._connect()
                self._thread = threading.Thread(target=self._run, name="ams-link", daemon=True)
                self._thread.start()
                deliver_at_exit(_finish_all, supervised=bool(self._settings.run))
                check_world(self._settings.ranks, self._settings.rank)

    def hurry(self) -> threading.Event:
        """Have rows and counts sent now; the event says when they are."""
        done = threading.Event()
        self._requests.put(done)
        return done

    def _connect(self) -> None:
        settings = self._settings
        if self._uplink:
            return
        if settings.broker:
            from ams.relay.uplink import RelayUplink

            self._uplink = RelayUplink(settings)
        else:
            assert settings.store
            self._uplink = DirectoryTransport(settings.store)
        self.outbox = Outbox(self._uplink, settings)

    def _hand_over(self) -> None:
        if self._thread and not self.hurry().wait(DELIVERY_SECONDS):
            log.warning("gave up on delivering rows after %.0f s", DELIVERY_SECONDS)

    def _finish(self) -> None:
        """Wait, within a limit, until all that was collected has left the process."""
        deadline = time.monotonic() + DELIVERY_SECONDS
        self._hand_over()
        if self._thread:
            self._requests.put(None)
            self._thread.join(deadline - time.monotonic())
        uplink, self._uplink, self._thread = self._uplink, None, None
        if uplink:
            uplink.close(deadline - time.monotonic())

    def _refresh(self, channel: Channel) -> None:
        with quiet_floats():
            if uplink := self._uplink:
                channel.refresh(uplink, load=self._settings.mode is not Mode.COLLECT)

    def _run(self) -> None:
        reported, interval = 0.0, report_interval(self._settings.ranks)
        rank, ranks = self._settings.rank, self._settings.ranks
        # The ranks take turns, so that fresh rows keep coming from some of them.
        next_flush = time.monotonic() + flush_interval(ranks) * (rank % ranks) / ranks
        # With a broker the models come through a folder on the node, where a look is cheap.
        next_look, look_interval = 0.0, 0.0 if self._settings.broker else news_interval(ranks)
        with quiet_floats():  # a thread inherits the traps of the one that started it
            while True:
                try:
                    request = self._requests.get(timeout=TICK_SECONDS)
                    if request is None:
                        return
                except Empty:
                    request = None
                due = bool(request) or time.monotonic() - reported > interval
                if flush := bool(request) or time.monotonic() >= next_flush:
                    next_flush = time.monotonic() + flush_interval(ranks)
                if look := time.monotonic() >= next_look:
                    next_look = time.monotonic() + look_interval
                try:
                    self._tick(flush=flush, report=due, look=look)
                except Exception:  # nothing here may end the deliveries or the simulation
                    log.exception("the background thread failed, and tries again")
                if due:
                    reported = time.monotonic()
                if request:
                    request.set()

    def _tick(self, *, flush: bool, report: bool, look: bool) -> None:
        gone = [self.abandoned.get() for _ in range(self.abandoned.qsize())]
        if flush or gone:
            self.outbox.flush()
        with _registry:
            for sender in gone:
                self._channels[sender.domain].retire(sender)
            channels = list(self._channels.values())
            for channel in channels:
                channel.notice_calls()
            totals = [(channel, *channel.totals()) for channel in channels if report]
        for channel, origin, total in totals:
            channel.report(self.outbox, origin, total)
        if report and self._meter:
            readings = self._meter.copy()
            if readings != self._sent and self.outbox.readings(readings, self._metered_from):
                self._sent = readings
        if look and self._settings.mode is not Mode.FROZEN and (uplink := self._uplink):
            for domain in uplink.news([channel.domain for channel in channels]):
                self._refresh(self._channels[domain])


def _finish_all() -> None:
    for link in list(_links.values()):
        link._finish()


def _after_fork() -> None:
    global _registry
    _registry = threading.Lock()
    for link in _links.values():
        link._start_afresh()


atexit.register(_finish_all)
os.register_at_fork(after_in_child=_after_fork)
