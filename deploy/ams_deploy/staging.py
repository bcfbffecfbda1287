"""Assembles and runs a stager from its command-line options."""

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
from ams.store.catalog import Catalog
from ams.store.heartbeat import ServiceRole, send_heartbeats
from ams.store.maintenance import stager_is_running
from ams.store.writer import StoreWriter
from ams.transport.directory import DirectoryTransport
from ams.transport.interface import Downlink
from ams_deploy.heap import keep_freed_memory
from ams_deploy.namespaces import record_namespace
from ams_stage.merged import MergedDownlink
from ams_stage.policies import POLICIES
from ams_stage.stager import Stager, shared_stage_lock
from ams_stage.writer import Decoder, StagingTotals, WriterConfig


@dataclass(frozen=True)
class BrokerSource:
    """The queues that a stager reads: the namespace's data queue, unless `queue` is named."""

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
        others = (RabbitDownlink(self.address, Topology(name)) for name in self.also_read)
        return MergedDownlink(source, *(stack.enter_context(closing(each)) for each in others))


def run_stager(
    store: Path,
    broker: BrokerSource | None,
    config: WriterConfig,
    policy: str,
    stop: threading.Event,
    *,
    until_idle: bool = False,
) -> StagingTotals:
    """Run a stager. Without a `broker`, the frames come through the store's folder."""
    keep_freed_memory()
    with ExitStack() as stack:
        submit = stack.enter_context(POLICIES[policy](store.absolute(), config))
        stack.enter_context(shared_stage_lock(store))
        catalog, stager = Catalog(store.absolute()), Stager(DirectoryTransport(store), submit)
        if run := os.environ.get("AMS_RUN"):  # its frames may come before its launcher's record
            with catalog.writing() as transaction:
                transaction.record_launch(run, time.time())
        if broker:
            record_namespace(store, broker.namespace)
            control = RabbitControl(
                broker.address, Topology(broker.namespace), {TERMINATE: stop.set}
            )
            stack.callback(control.close)
            control.connect(must=until_idle)
            stager = Stager(broker.open(stack), submit, control)
        waiting = stager.waiting if broker else None  # anyone can count the frames in a folder
        stack.enter_context(send_heartbeats(catalog, ServiceRole.STAGER, stager.meter, waiting))
        return stager.run(stop, until_idle=until_idle)


def stage_waiting(store: StoreWriter, decode: Decoder) -> StagingTotals | None:
    """Stage the frames in the store's folder, unless a stager is running.

    That stager may have a user action, which must see every frame.
    """
    if not store.directory.waiting() or stager_is_running(store):
        return None
    stop = threading.Event()
    stop.set()  # so that it takes no more than is waiting now
    return run_stager(store.root, None, WriterConfig(None, decode), "sequential", stop)
