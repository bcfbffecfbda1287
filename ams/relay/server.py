"""The relay: frames from the node's folder to the broker, and models the other way."""

import logging
import threading
import time
from collections import deque
from collections.abc import Hashable
from contextlib import closing
from enum import Enum, auto
from functools import partial

from ams.rabbit.publisher import MEMORY_BYTES, Publisher
from ams.rabbit.spool import Spool
from ams.rabbit.subscriber import Subscriber
from ams.rabbit.topology import DATA, Topology
from ams.relay.config import RelayConfig
from ams.relay.folder import FileLock, RelayFolder, RelayStatus
from ams.transport.batch import BATCH_BYTES, Batch, pack
from ams.transport.frame import claimed_rank
from ams.transport.interface import Delivery

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
LINGER_SECONDS = 5.0  # after the last rank, so that a series of short programs shares one relay
_LAST_DELIVERY_SECONDS = 3.0  # after SIGTERM, which a launcher soon follows with SIGKILL
_STANDBY_SECONDS = 0.2


class Lifetime(Enum):
    """When a relay ends of its own accord."""

    WHILE_RANKS_RUN = auto()
    FROM_FIRST_RANK = auto()  # the same, once it has seen a rank
    UNTIL_STOPPED = auto()


def batching_seconds(highest_rank: int, *, spooling: bool) -> float:
    """How long a frame may wait for others to share its message.

    A broker's limit is in messages. With 100 ranks on a node, this wait keeps a job of up to
    30,000 ranks at about 100 messages a second. In the spool each message is a file.
    """
    return max(0.5 if spooling else 0.0, min(3.0, highest_rank / 10_000))


class Relay:
    """A frame stays in the folder until the broker has confirmed it or the spool has it.

    So a relay can be killed at any moment: the next one sends the frame again, and the stagers
    know it by its id.
    """

    def __init__(self, config: RelayConfig, lock: FileLock) -> None:
        self._folder, self._lock = RelayFolder(config.folder), lock
        self._transport = self._folder.transport
        self._spool, topology = Spool(config.spool), Topology(config.namespace)
        # Two connections, since a broker that is short of memory blocks the one that publishes.
        self._publisher = Publisher(config.address, topology, self._spool)
        self._subscriber = Subscriber(config.address, topology)
        self._held: list[Delivery] = []
        self._held_bytes = self._highest_rank = 0
        self._held_since = 0.0
        self._batches: deque[Batch] = deque()
        self._safe: deque[Hashable] = deque()  # the publisher's thread adds to it
        self._wake = threading.Event()
        self._trouble = ""
        self._status: RelayStatus | None = None

    def run(self, stop: threading.Event, lifetime: Lifetime) -> None:
        """Serve until `stop`, or until the ranks have gone and their frames are delivered."""
        last_rank = time.monotonic() if lifetime is Lifetime.WHILE_RANKS_RUN else None
        with closing(self._subscriber):
            while not stop.is_set() and self._lock.is_current():
                self._tick()
                if lifetime is not Lifetime.UNTIL_STOPPED:
                    if self._folder.has_ranks():
                        last_rank = time.monotonic()
                    elif last_rank and self._is_done(time.monotonic() - last_rank):
                        break
                self._pause()
            self._finish()

    def _is_done(self, idle_seconds: float) -> bool:
        if self._publisher.outage:
            return True  # what is left goes to the spool, for the next run
        delivered = self._transport.is_empty() and not self._spool
        return delivered and (idle_seconds > LINGER_SECONDS or self._folder.is_dismissed())

    def _finish(self) -> None:
        """Deliver what the broker takes in a short time, and move the rest to the spool."""
        deadline = time.monotonic() + _LAST_DELIVERY_SECONDS
        while self._lock.is_current() and time.monotonic() < deadline:
            self._tick(flush=True)
            if self._publisher.outage or (self._transport.is_empty() and not self._spool):
                break
            self._pause()
        self._publisher.divert_to_spool()
        while self._lock.is_current() and self._tick(flush=True):
            pass
        self._publisher.close()
        if self._spool:
            log.warning("%d frames wait in %s", len(self._spool), self._spool.root)
        if self._lock.is_current():
            self._folder.remove_if_unused()

    def _pause(self) -> None:
        self._wake.wait(TICK_SECONDS)
        self._wake.clear()

    def _tick(self, *, flush: bool = False) -> bool:
        """Do what is due, and say whether more frames may be waiting."""
        more, trouble = False, ""
        for step in (self._fetch_models, partial(self._forward_frames, flush=flush)):
            try:
                more = bool(step())
            except OSError as error:  # a full disk may have room again later
                trouble = f"the relay cannot write: {error}"
        if trouble and trouble != self._trouble:
            log.warning("%s", trouble)
        self._trouble = trouble
        self._release_frames()
        if more:
            self._wake.set()
        return more

    def _fetch_models(self) -> None:
        for domain in self._folder.newly_wanted():
            self._subscriber.follow(domain, self._transport.last_sequence(domain))
        self._subscriber.hand_out(self._transport.publish)

    def _forward_frames(self, *, flush: bool) -> bool:
        more = not self._batches and self._read_frames()
        wait = batching_seconds(self._highest_rank, spooling=bool(self._publisher.outage))
        if flush or self._held_bytes >= BATCH_BYTES or time.monotonic() >= self._held_since + wait:
            self._batches.extend(pack(self._held))
            self._held, self._held_bytes = [], 0
        while self._batches:
            body, tags = self._batches[0]
            self._publisher.put(DATA, body, partial(self._note_safe, tags))
            self._batches.popleft()
        return more

    def _read_frames(self) -> bool:
        """Take a bounded number of bytes into memory, and say whether that bound was reached."""
        for delivery in self._transport.receive():
            if not self._held:
                self._held_since = time.monotonic()
            self._held.append(delivery)
            self._held_bytes += len(delivery.data)
            self._highest_rank = max(self._highest_rank, claimed_rank(delivery.data))
            if self._held_bytes >= MEMORY_BYTES:
                return True
        return False

    def _note_safe(self, tags: list[Hashable]) -> None:
        self._safe.extend(tags)
        self._wake.set()

    def _release_frames(self) -> None:
        """The status goes first: a rank that finds its frame gone must learn if it is spooled."""
        publisher = self._publisher
        with publisher.changed:
            self._spool.heartbeat()
            safe = [self._safe.popleft() for _ in range(len(self._safe))]
            status = RelayStatus(
                connected=publisher.ready,
                was_connected=publisher.was_ready,
                problem=publisher.outage or self._trouble,
                spool=str(self._spool.root),
                spooled_frames=len(self._spool),
                spooled_bytes=self._spool.held_bytes,
                parts_heard=self._subscriber.parts_heard,
            )
        try:
            if status != self._status:
                self._folder.write_status(status)
                self._status = status
        except OSError as error:  # removing the frames is what makes room
            log.debug("cannot write the status: %s", error)
        self._transport.acknowledge(safe)


def serve(config: RelayConfig, stop: threading.Event, lifetime: Lifetime) -> bool:
    """Be this node's relay, and say whether it had none.

    One that is to run `UNTIL_STOPPED` stands by while another serves, and takes over from it.
    """
    folder, stays = RelayFolder(config.folder), lifetime is Lifetime.UNTIL_STOPPED
    while True:
        if lock := folder.lock_relay() or (stop.is_set() and _wait_for_other(folder)):
            with closing(lock):
                Relay(config, lock).run(stop, lifetime)
            if stop.is_set() or not stays:
                return True
        elif stop.is_set() or not stays:
            return False
        stop.wait(_STANDBY_SECONDS)


def _wait_for_other(folder: RelayFolder) -> FileLock | None:
    """At a run's end, wait for a relay that a rank started. Its lock, if it has ended."""
    deadline = time.monotonic() + _LAST_DELIVERY_SECONDS
    folder.dismiss()
    while not (lock := folder.lock_relay()) and time.monotonic() < deadline:
        if folder.has_ranks() and folder.transport.is_empty():
            break  # it goes on for the ranks of another run
        time.sleep(TICK_SECONDS)
    return lock
