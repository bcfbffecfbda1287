"""What the benchmarks of scale share: rows, a broker, services, and the table of ratios."""

import argparse
import itertools
import math
import runpy
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Layer, Model, plain_columns
from ams.store.shard import Shard
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.interface import Control
from ams.transport.messages import StreamHeader
from ams_deploy.broker.private import PrivateBroker
from ams_deploy.broker.setup import BrokerOptions
from ams_orchestrator.config import OrchestratorConfig
from ams_orchestrator.orchestrator import Orchestrator
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind
from ams_orchestrator.steps import ResourceBudget

# The Python binding does not offer the uplink alone, so the tests' wrapper is used. It is run by
# its path: with `tests` on `sys.path`, a spawned child would import `tests/ams` as `ams`.
Uplink = runpy.run_path(str(Path(__file__).parents[2] / "tests/core_parts.py"))["Uplink"]

Figures = dict[str, float]

SCHEMA = Schema.of_columns(4, 2)
TOLERANCE = Tolerance.of(1e-3, 0, 0.01).by_column(SCHEMA)
_PATIENCE_SECONDS = 300
_PRODUCER = uuid.uuid4().hex
_random = np.random.default_rng(0)


def stream(domain: str) -> StreamHeader:
    return StreamHeader(domain, SCHEMA, TOLERANCE)


def rank_variables(broker: PrivateBroker, namespace: str, store: StoreWriter) -> dict[str, str]:
    """The environment of a rank that has a broker and no store."""
    return {
        "AMS_STORE": "",
        "AMS_BROKER": str(broker.credentials),
        "AMS_NAMESPACE": namespace,
        "AMS_SPOOL": str(store.root / "spool"),
    }


def rows(count: int) -> Rows:
    """One call of a smooth routine."""
    x = _random.random((count, SCHEMA.n_inputs))
    y = 2 + np.sin(2 * x[:, :2]) * (1 + x[:, 2:]) / 2
    return Rows(x, y, whole_call(count, time.time_ns(), Reason.NO_MODEL))


def shard(domain: str, sequence: int, count: int) -> Shard:
    return Shard(stream(domain), rows(count), {FrameId(_PRODUCER, sequence): count})


def model() -> Model:
    """Three hidden layers of 64: only its size matters."""
    widths = (SCHEMA.n_inputs, 64, 64, 64, SCHEMA.n_outputs + 1)
    layers = tuple(
        Layer(_random.random((b, a), np.float32), np.zeros(b, np.float32))
        for a, b in itertools.pairwise(widths)
    )
    inputs = plain_columns(INPUT_COLUMN, SCHEMA.n_inputs)
    outputs = plain_columns(OUTPUT_COLUMN, SCHEMA.n_outputs)
    return Model(SCHEMA, inputs, outputs, layers, None, 0.5, TOLERANCE)


@contextmanager
def new_store(domains: list[str]) -> Iterator[StoreWriter]:
    with tempfile.TemporaryDirectory() as folder:
        store_writer = StoreWriter(folder)
        for name in domains:
            store_writer.register(stream(name))
        yield store_writer


@contextmanager
def private_broker() -> Iterator[PrivateBroker]:
    with tempfile.TemporaryDirectory() as folder:
        broker = PrivateBroker(Path(folder))
        broker.start(BrokerOptions())
        try:
            yield broker
        finally:
            broker.stop()


@contextmanager
def service(*words: object) -> Iterator[psutil.Process]:
    """An `ams` command, which is stopped at the end and must exit cleanly."""
    command = [sys.executable, "-m", "ams_deploy", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
    if process.returncode:
        sys.exit(f"ams {words[0]} failed")


def resting_orchestrator(store_writer: StoreWriter, control: Control | None = None) -> Orchestrator:
    """It looks at every domain, but trains none, since all are pinned."""
    with store_writer.catalog.writing() as catalog:
        catalog.set_note("pins", dict.fromkeys(catalog.domains(), 1))
    scheduler = JobTarget(SchedulerKind.LOCAL, None, (), False).open(outlive=False)
    return Orchestrator(store_writer, scheduler, control, OrchestratorConfig(ResourceBudget(1, 0)))


def stored_rows(store_writer: StoreWriter) -> int:
    with store_writer.catalog.reading() as catalog:
        return sum(catalog.count_candidates(name, 0)[0] for name in catalog.domains())


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def wait_for(condition: Callable[[], object], every: float = 0.02) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up after {_PATIENCE_SECONDS} s")
        time.sleep(every)


def milliseconds(work: Callable[[], object], times: int = 1) -> float:
    """The median."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append(time.perf_counter() - began)
    return 1e3 * statistics.median(taken)


def options(description: str, usual: int) -> tuple[tuple[int, int], int]:
    """The two sizes, and the number of repeats."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=usual, help="the smaller one")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    return (args.size, 10 * args.size), args.repeats


def compare(unit: str, sizes: tuple[int, int], pairs: list[list[Figures]]) -> None:
    """Print each figure's medians at both sizes, and the ratio with its range over the repeats."""
    print(f"{unit:<52}{sizes[0]:>12,}{sizes[1]:>12,}   ratio")
    for name in pairs[0][0]:
        small, large = (statistics.median(pair[i][name] for pair in pairs) for i in (0, 1))
        ratios = [pair[1][name] / (pair[0][name] or math.nan) for pair in pairs]
        ratio = large / (small or math.nan)  # a small size can be below the CPU clock's step
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(pairs) > 1 else ""
        print(f"  {name:<50}{small:>12,.2f}{large:>12,.2f}   {ratio:.2f}{spread}", flush=True)
