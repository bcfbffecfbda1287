"""From a filled queue to committed shards, beside a consumer that only drains and discards.

It starts a private broker. Times are those of the whole commands, start-up included.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pika

import ams
from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.rabbit.address import Address
from ams.rabbit.publisher import Publisher
from ams.rabbit.topology import DATA, Topology
from ams.transport.frame import FrameId
from ams.transport.messages import RowsMessage, StreamHeader
from ams_deploy.broker.private import PrivateBroker
from ams_deploy.broker.setup import BrokerOptions

# The bytes of a frame, the number of frames, and the peer's prefetch.
CASES = {"1 MiB": (1 << 20, 2000, 64), "2 KiB": (2048, 200_000, 8192)}
ORIGIN = StreamHeader("bench", Schema.of_columns(8, 4))


def fill(address: Address, topology: Topology, size: int, frames: int) -> tuple[int, int]:
    """Return the bytes and the rows of a frame."""
    count = (size - len(ORIGIN.encoded)) // (12 * 8 + 18)
    rng, producer = np.random.default_rng(0), uuid.uuid4().hex
    rows = Rows(
        rng.random((count, 8)), rng.random((count, 4)), whole_call(count, 0, Reason.NO_MODEL)
    )
    with closing(Publisher(address, topology)) as publisher:
        for sequence in range(1, frames + 1):
            frame = RowsMessage(FrameId(producer, sequence), ORIGIN, rows).encode()
            publisher.put(DATA, frame)
            if sequence % (frames // 40) == 0:
                publisher.flush(300)
    return len(frame), count


def discard(credentials: str, queue: str, frames: int, prefetch: int) -> None:
    """The peer: pika's event loop, with acknowledgements in bulk."""

    def hear(channel, method, *_):
        if method.delivery_tag % (prefetch // 4) == 0 or method.delivery_tag == frames:
            channel.basic_ack(method.delivery_tag, multiple=True)
        if method.delivery_tag == frames:
            connection.close()

    def consume(channel):
        channel.basic_qos(prefetch_count=prefetch)
        channel.basic_consume(queue, hear)

    connection = pika.SelectConnection(
        Address.of(credentials).parameters(),
        lambda opened: opened.channel(on_open_callback=consume),
        on_close_callback=lambda closed, _: closed.ioloop.stop(),
    )
    connection.ioloop.start()


def measure(command: list) -> tuple[float, float]:
    """Seconds, and peak resident memory in MB."""
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            lines = [line for line in status.read_text().splitlines() if line.startswith("VmHWM")]
            peak = max([peak, *(int(line.split()[1]) for line in lines)])
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{command[:4]} failed")
    return time.perf_counter() - began, peak * 1024 / 1e6


def compare(broker: PrivateBroker, name: str, repeats: int) -> None:
    size, frames, prefetch = CASES[name]
    address, ours, theirs, memory = Address.of(str(broker.credentials)), [], [], 0.0
    for _ in range(repeats):
        topology = Topology(uuid.uuid4().hex)
        fill(address, topology, size, frames)
        peer = [broker.credentials, topology.queue(DATA), frames, prefetch]
        theirs.append(measure([sys.executable, __file__, "--discard", *peer])[0])
        nbytes, rows = fill(address, topology, size, frames)
        with tempfile.TemporaryDirectory() as store:
            place = ["--broker", broker.credentials, "--namespace", topology.namespace]
            stager = ["-m", "ams_deploy", "stage", "--store", store, *place, "--until-idle"]
            seconds, peak = measure([sys.executable, *stager])
            if sum(entry.rows for entry in ams.Store(store).entries()) != rows * frames:
                sys.exit("the store does not hold every row once")
        ours.append(seconds)
        memory = max(memory, peak)

    for label, times in (("stager", ours), ("drain and discard", theirs)):
        low, middle, high = (frames / t for t in (max(times), statistics.median(times), min(times)))
        print(
            f"{name} frames, {label}: {middle:,.0f} frames/s ({low:,.0f} to {high:,.0f}), "
            f"{middle * nbytes / 1e6:.0f} MB/s"
        )
    ratio = statistics.median(theirs) / statistics.median(ours)
    print(f"  the stager has {ratio:.2f} of the peer's rate, in {memory:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--frames", choices=CASES, help="default: both sizes")
    parser.add_argument("--discard", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.discard:
        discard(*args.discard[:2], *map(int, args.discard[2:]))
        return
    with tempfile.TemporaryDirectory() as folder:
        broker = PrivateBroker(Path(folder))
        broker.start(BrokerOptions())
        try:
            for name in [args.frames] if args.frames else CASES:
                compare(broker, name, args.repeats)
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
