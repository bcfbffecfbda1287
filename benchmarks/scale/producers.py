"""100 producers and 1,000 on a private broker, with one stager, and a model sent to them all.

A producer is a rank's own outbox and uplink, with both its connections, but no executor. Up to 100
of them share a process.
"""

import dataclasses
import math
import multiprocessing
import resource
import statistics
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection

import psutil
from common import (
    SCHEMA,
    Figures,
    compare,
    cpu_seconds,
    milliseconds,
    model,
    new_store,
    options,
    origin,
    private_broker,
    resting_orchestrator,
    rows,
    service,
    stored_rows,
    wait_for,
)

from ams.domain.stats import ERROR_BINS, Stats
from ams.link.outbox import Outbox, Sender
from ams.rabbit.address import Address
from ams.rabbit.control import RabbitControl
from ams.rabbit.topology import Topology
from ams.relay.uplink import RelayUplink
from ams.settings import Settings
from ams_deploy.broker.private import PrivateBroker

IN_A_PROCESS = 100
FRAMES, FRAME_ROWS = 20, 24  # for each producer: 2 KiB a frame, and what a busy rank sends a second
REPORTS = 2


class Producers:
    """Those of one process. Each method is a phase, and returns when they are all through it."""

    def connect(self, settings: Settings, count: int) -> None:
        self._uplinks = [RelayUplink(settings) for _ in range(count)]
        self._outboxes = [Outbox(uplink, settings) for uplink in self._uplinks]
        self._began = time.time()
        self._sender = Sender("d")
        self._sender.origin = origin("d")
        self.hold(1)

    def hold(self, version: int) -> None:
        for uplink in self._uplinks:
            wait_for(lambda uplink=uplink: version_of(uplink) == version, 0.005)

    def send(self, frames: int) -> None:
        for _ in range(frames):
            for outbox in self._outboxes:
                outbox.add(self._sender, rows(FRAME_ROWS))
                outbox.flush()

    def report(self, calls: int) -> None:
        stats = Stats(calls=calls, errors=[[calls] * ERROR_BINS] * SCHEMA.n_outputs)
        for outbox in self._outboxes:
            outbox.report(origin("d"), stats, self._began)

    def close(self) -> None:
        for uplink in self._uplinks:
            uplink.close(30)


def version_of(uplink: RelayUplink) -> int:
    publication = uplink.latest("d")
    return publication.version if publication else 0


def serve(pipe: Connection) -> None:
    producers = Producers()
    while True:
        pipe.send("ready")
        phase, *arguments = pipe.recv()
        getattr(producers, phase)(*arguments)


@contextmanager
def crowd(processes: int) -> Iterator[Callable[..., None]]:
    """Yields a function that takes every process through a phase."""
    context, pipes = multiprocessing.get_context("spawn"), []

    def everyone(*phase: object) -> None:
        for pipe in pipes:
            pipe.send(phase)
        for pipe in pipes:
            pipe.recv()

    with ExitStack() as stack:
        for _ in range(processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=[theirs], daemon=True)
            process.start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(ours)
        for pipe in pipes:
            pipe.recv()
        yield everyone


def measure(broker: PrivateBroker, count: int) -> Figures:
    server, namespace, figures = broker.processes()["server"], uuid.uuid4().hex, {}
    processes = math.ceil(count / IN_A_PROCESS)
    count -= count % processes
    with ExitStack() as stack:
        archive = stack.enter_context(new_store(["d"]))
        place = ["--broker", broker.credentials, "--namespace", namespace]
        stager = stack.enter_context(service("stage", "--store", archive.root, *place))
        address = Address.of(str(broker.credentials))
        control = stack.enter_context(closing(RabbitControl(address, Topology(namespace), {})))
        control.connect(must=True)
        orchestrator = resting_orchestrator(archive, control)
        everyone = stack.enter_context(crowd(processes))

        def publish() -> None:
            archive.publish("d", archive.add_model("d", model(), {}))
            orchestrator.survey()

        def calls() -> int:
            with archive.catalog.reading() as catalog:
                return catalog.stats().get("d", Stats()).calls

        @contextmanager
        def costing(what: str, messages: int) -> Iterator[None]:
            began, before = time.perf_counter(), list(map(cpu_seconds, (server, stager)))
            yield
            figures[f"{what}s from all, until stored, s"] = time.perf_counter() - began
            for name, process, then in zip(
                ("broker", "stager"), (server, stager), before, strict=True
            ):
                used = cpu_seconds(process) - then
                figures[f"  {name}'s CPU for a {what}, us"] = 1e6 * used / messages

        publish()
        settings = dataclasses.replace(
            Settings.from_environment(),
            store=None,
            broker=str(broker.credentials),
            namespace=namespace,
            spool=archive.root / "spool",
        )
        taken = milliseconds(lambda: everyone("connect", settings, count // processes))
        figures["connect, until all have the current model, s"] = taken / 1e3
        everyone("send", 1)  # which also declares the queue
        wait_for(lambda: stored_rows(archive) == count * FRAME_ROWS)

        with costing("frame", count * FRAMES):
            everyone("send", FRAMES)
            wait_for(lambda: stored_rows(archive) == count * (1 + FRAMES) * FRAME_ROWS)
        with costing("report", count * REPORTS):
            for n in range(1, REPORTS + 1):
                everyone("report", n)
                wait_for(lambda n=n: calls() == count * n)
        figures["orchestrator's survey, ms"] = milliseconds(orchestrator.survey, 9)

        def fan_out(version: int) -> None:
            publish()
            everyone("hold", version)

        times = [milliseconds(partial(fan_out, version)) for version in (2, 3, 4)]
        figures["a new model, until all have it, ms"] = statistics.median(times)
        connections = [each for each in server.net_connections() if each.laddr.port == address.port]
        figures["broker's connections"] = sum(
            each.status == psutil.CONN_ESTABLISHED for each in connections
        )
        figures["broker's open files"] = server.num_fds()
        figures["broker's memory, MB"] = server.memory_info().rss / 1e6
        figures["stager's memory, MB"] = stager.memory_info().rss / 1e6
        everyone("close")
    return figures


def main() -> None:
    sizes, repeats = options(__doc__, 100)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 5 * sizes[1]:
        sys.exit(f"the broker needs {5 * sizes[1]} open files, but `ulimit -Hn` is {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    pairs = []
    for _ in range(repeats):
        with private_broker() as broker:  # a new one, since it keeps the memory that it has had
            pairs.append([measure(broker, size) for size in sizes])
    compare("Producers", sizes, pairs)


if __name__ == "__main__":
    main()
