"""Puts a stager together from what its command line names."""

import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from ams.rabbit.address import Address
from ams.rabbit.control import TERMINATE, RabbitControl
from ams.rabbit.downlink import RabbitDownlink
from ams.rabbit.topology import DATA, Topology
from ams.store.archive import Archive
from ams.store.catalog import Catalog
from ams.store.pulse import Role, pulsing
from ams.store.upkeep import stager_is_running
from ams.transport.directory import DirectoryTransport
from ams.transport.interface import Downlink
from ams_deploy.heap import keep_freed_memory
from ams_deploy.namespaces import record_namespace
from ams_stage.merged import Merged
from ams_stage.policies import POLICIES
from ams_stage.stager import Stager, among_stagers
from ams_stage.writer import Decoder, Handling, Staged


@dataclass(frozen=True)
class Tap:
    """Where on a broker the frames are: in the namespace's data queue, unless `queue` is named."""

    address: Address
    namespace: str
    queue: str | None = None
    # Namespaces whose data queues are read as well, unless `queue` is the namespace's own.
    also_read: frozenset[str] = frozenset()

    def open(self, stack: ExitStack) -> Downlink:
        topology = Topology(self.namespace)
        source = stack.enter_context(closing(RabbitDownlink(self.address, topology, self.queue)))
        if self.queue in (None, topology.queue(DATA)):
            return source
        beside = (RabbitDownlink(self.address, Topology(name)) for name in self.also_read)
        return Merged(source, *(stack.enter_context(closing(each)) for each in beside))


def run_stager(
    store: Path,
    tap: Tap | None,
    handling: Handling,
    policy: str,
    stop: threading.Event,
    *,
    until_idle: bool = False,
) -> Staged:
    """Without a `tap`, the frames come through the store's folder."""
    keep_freed_memory()
    with ExitStack() as stack:
        submit = stack.enter_context(POLICIES[policy](store.absolute(), handling))
        stack.enter_context(among_stagers(store))
        catalog, stager = Catalog(store.absolute()), Stager(DirectoryTransport(store), submit)
        if run := os.environ.get("AMS_RUN"):  # its frames may come before its launcher's record
            with catalog.writing() as transaction:
                transaction.note_launch(run, time.time())
        if tap:
            record_namespace(store, tap.namespace)
            control = RabbitControl(tap.address, Topology(tap.namespace), {TERMINATE: stop.set})
            stack.callback(control.close)
            control.connect(must=until_idle)
            stager = Stager(tap.open(stack), submit, control)
        waiting = stager.waiting if tap else None  # anyone can count the frames in a folder
        stack.enter_context(pulsing(catalog, Role.STAGER, stager.meter, waiting))
        return stager.run(stop, until_idle=until_idle)


def stage_waiting(archive: Archive, decode: Decoder) -> Staged | None:
    """Stage the frames in the store's folder, unless a stager does: it may have a user action."""
    if not archive.directory.waiting() or stager_is_running(archive):
        return None
    stop = threading.Event()
    stop.set()  # so that it takes no more than is waiting now
    return run_stager(archive.root, None, Handling(None, decode), "sequential", stop)
