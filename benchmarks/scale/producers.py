"""1,000 ranks and 10,000, through a relay for each 100, with a private broker and one stager.

A rank is the core's uplink alone, without an executor or a thread. A node is a temporary folder
and an `ams relay`. The ranks of up to ten nodes share a process.
"""

import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil
from common import (
    SCHEMA,
    Figures,
    Uplink,
    compare,
    cpu_seconds,
    milliseconds,
    model,
    new_store,
    options,
    private_broker,
    rank_variables,
    resting_orchestrator,
    rows,
    service,
    stored_rows,
    stream,
    wait_for,
)

import ams
from ams.data.stats import ERROR_BINS, Stats
from ams.rabbit.address import Address
from ams.rabbit.control import RabbitControl
from ams.rabbit.topology import Topology
from ams.transport.frame import FrameId
from ams.transport.messages import Report, RowsMessage, Stamp
from ams_deploy.broker.private import PrivateBroker

ON_A_NODE, NODES_IN_A_PROCESS = 100, 10
FRAMES, FRAME_ROWS = 5, 24  # for each rank, with 2 KiB in a frame
REPORTS = 2


class Producers:
    """The ranks of one process. Each method is a phase, and returns when all are through it."""

    def __init__(self, nodes: dict[int, Path]) -> None:
        self._nodes, self._began, self._stream = nodes, time.time(), stream("d")
        self._ranks: list[tuple[int, Uplink, Iterator[FrameId]]] = []

    def connect(self, variables: dict[str, str]) -> None:
        for node, folder in self._nodes.items():
            for rank in range(node * ON_A_NODE, (node + 1) * ON_A_NODE):
                os.environ.update(variables, TMPDIR=str(folder), PMI_RANK=str(rank))
                ids = map(partial(FrameId, uuid.uuid4().hex), itertools.count(1))
                self._ranks.append((rank, uplink := Uplink(), ids))
                uplink.latest("d")
        self.hold(1)

    def hold(self, sequence: int) -> None:
        """Until each rank has read and checked that publication."""
        for _, uplink, _ in self._ranks:
            wait_for(partial(uplink.latest, "d", sequence - 1), 0.005)

    def send(self, frames: range) -> None:
        """Each row's first input is a number that no other row has."""
        for frame in frames:
            for rank, uplink, ids in self._ranks:
                numbered = rows(FRAME_ROWS)
                first = (rank * (1 + FRAMES) + frame) * FRAME_ROWS
                numbered.inputs[:, 0] = np.arange(first, first + FRAME_ROWS)
                uplink.send(RowsMessage(next(ids), self._stream, numbered, rank).encode())

    def report(self, calls: int) -> None:
        stats = Stats(calls=calls, errors=[[calls] * ERROR_BINS] * SCHEMA.n_outputs)
        for rank, uplink, ids in self._ranks:
            stamp = Stamp("", self._began, time.time())
            uplink.send(Report(next(ids), self._stream, stats, rank, stamp).encode())

    def close(self) -> None:
        for _, uplink, _ in self._ranks:
            uplink.close(30)


@contextmanager
def relays(count: int, options: list[object]) -> Iterator[dict[Path, psutil.Process]]:
    """Yields each node's folder and its relay, once all are connected."""
    command = [sys.executable, "-m", "ams_deploy", "relay", "--stay", *map(str, options)]
    with ExitStack() as stack:
        nodes = {}
        for _ in range(count):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            environment = os.environ | {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"}
            nodes[folder] = stack.enter_context(psutil.Popen(command, env=environment))
            stack.callback(nodes[folder].terminate)
        for folder in nodes:
            wait_for(partial(is_connected, folder))
        yield nodes


def is_connected(node: Path) -> bool:
    return any('"connected": true' in path.read_text() for path in node.glob("*/*/status.json"))


def serve(pipe: Connection, nodes: dict[int, Path]) -> None:
    producers = Producers(nodes)
    while True:
        pipe.send("ready")
        phase, *arguments = pipe.recv()
        getattr(producers, phase)(*arguments)


@contextmanager
def crowd(folders: list[Path]) -> Iterator[Callable[..., None]]:
    """Yields a function that takes every process through a phase."""
    context, pipes = multiprocessing.get_context("spawn"), []

    def everyone(*phase: object) -> None:
        for pipe in pipes:
            pipe.send(phase)
        for pipe in pipes:
            pipe.recv()

    with ExitStack() as stack:
        for first in range(0, len(folders), NODES_IN_A_PROCESS):
            nodes = dict(enumerate(folders[first : first + NODES_IN_A_PROCESS], first))
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=[theirs, nodes], daemon=True)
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
    count -= count % ON_A_NODE
    with ExitStack() as stack:
        store_writer = stack.enter_context(new_store(["d"]))
        place = ["--broker", broker.credentials, "--namespace", namespace]
        stager = stack.enter_context(service("stage", "--store", store_writer.root, *place))
        address = Address.of(str(broker.credentials))
        control = stack.enter_context(closing(RabbitControl(address, Topology(namespace), {})))
        control.connect(must=True)
        orchestrator = resting_orchestrator(store_writer, control)
        nodes = stack.enter_context(
            relays(count // ON_A_NODE, [*place, "--store", store_writer.root])
        )
        everyone = stack.enter_context(crowd(list(nodes)))

        def publish() -> None:
            store_writer.publish("d", store_writer.add_model("d", model(), {}))
            orchestrator.schedule_rounds()

        def calls() -> int:
            with store_writer.catalog.reading() as catalog:
                return catalog.stats().get("d", Stats()).calls

        @contextmanager
        def costing(what: str, messages: int) -> Iterator[None]:
            groups = {"broker's": [server], "stager's": [stager], "relays'": [*nodes.values()]}
            before = {name: sum(map(cpu_seconds, group)) for name, group in groups.items()}
            began = time.perf_counter()
            yield
            figures[f"{what}s from all, until stored, s"] = time.perf_counter() - began
            for name, group in groups.items():
                used = sum(map(cpu_seconds, group)) - before[name]
                figures[f"  {name} CPU for a {what}, us"] = 1e6 * used / messages

        publish()
        variables = rank_variables(broker, namespace, store_writer) | {"PMI_SIZE": str(count)}
        taken = milliseconds(lambda: everyone("connect", variables))
        figures["connect, until all have the current model, s"] = taken / 1e3
        everyone("send", range(1))  # which also declares the queue
        wait_for(lambda: stored_rows(store_writer) == count * FRAME_ROWS)

        with costing("frame", count * FRAMES):
            everyone("send", range(1, 1 + FRAMES))
            wait_for(lambda: stored_rows(store_writer) == count * (1 + FRAMES) * FRAME_ROWS)
        with costing("report", count * REPORTS):
            for n in range(1, REPORTS + 1):
                everyone("report", n)
                wait_for(lambda n=n: calls() == count * n)
        figures["orchestrator's survey, ms"] = milliseconds(orchestrator.schedule_rounds, 9)

        def fan_out(version: int) -> None:
            publish()
            everyone("hold", version)

        times = [milliseconds(partial(fan_out, version)) for version in (2, 3, 4)]
        figures["a new model, until all have it, ms"] = statistics.median(times)
        figures["  the slowest of three, ms"] = max(times)
        connections = [each for each in server.net_connections() if each.laddr.port == address.port]
        figures["broker's connections"] = sum(
            each.status == psutil.CONN_ESTABLISHED for each in connections
        )
        figures["broker's open files"] = server.num_fds()
        figures["broker's memory, MB"] = server.memory_info().rss / 1e6
        figures["stager's memory, MB"] = stager.memory_info().rss / 1e6
        memory = statistics.median(relay.memory_info().rss for relay in nodes.values())
        figures["a relay's memory, MB"] = memory / 1e6
        everyone("close")
        stored = np.sort(ams.Store(store_writer.root).read("d")[0][:, 0])
        if not np.array_equal(stored, np.arange(count * (1 + FRAMES) * FRAME_ROWS)):
            sys.exit("a row is missing, or is stored twice")
        figures["rows, each stored once"] = len(stored)
    return figures


def main() -> None:
    sizes, repeats = options(__doc__, 1000)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    pairs = []
    for _ in range(repeats):
        with private_broker() as broker:  # a new one, since it keeps the memory that it has had
            pairs.append([measure(broker, size) for size in sizes])
    compare("Producers", sizes, pairs)


if __name__ == "__main__":
    main()
