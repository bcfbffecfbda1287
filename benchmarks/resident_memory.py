"""A rank's resident memory over a million calls of varying size with a hundred model swaps.

The rank collects rows and takes up each model from a store, as in a real run. Its peer is the
same program with the physics alone. Exits with 1 if the memory is not flat.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil

from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.executor.actions import DefaultPolicy
from ams.model.file import encode_model
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Activation, Layer, Model, plain_columns
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication

MAX_ROWS = 4096
FLAT_MIB = 2.0  # a leak of 3 bytes a call, or of the old models, would show
SCHEMA = Schema.of_columns(2, 1)


def model(width: int) -> bytes:
    """Gives x + y exactly, through hidden layers of some width, and accepts x below 0.9."""
    first, last = np.eye(width, 2, dtype=np.float32), np.zeros((2, width), np.float32)
    last[:, :2] = [[1, 1], [1, 0]]
    weights = [first, np.eye(width, dtype=np.float32), last]
    layers = (Layer(w, np.zeros(len(w), np.float32), Activation.LEAKY_RELU) for w in weights)
    columns = plain_columns(INPUT_COLUMN, 2), plain_columns(OUTPUT_COLUMN, 1)
    tolerance = Tolerance.of(1e-3, 1e-6, 0.01).by_column(SCHEMA)
    return encode_model(Model(SCHEMA, *columns, tuple(layers), None, 0.9, tolerance))


def physics(ins, inouts, outs) -> None:
    outs[0][:] = ins[0] + ins[1]


def rank(fields: str, calls: int, pipe: Connection) -> None:
    """For each version that the pipe names, make `calls` calls with it and report the memory."""
    import ams

    random = np.random.default_rng(0)
    data = random.random((3, 2 * MAX_ROWS))
    if fields.endswith("tensors"):
        import torch

        torch.set_num_threads(1)
        data = torch.from_numpy(data)
    if fields == "device-tensors":
        ams.executor.array_adapter.HOST_DEVICES = frozenset()
    # Given a policy, an executor does not step aside for physics as cheap as this.
    executor = ams.Executor("d", rtol=1e-3, atol=1e-6, policy=DefaultPolicy())
    execute = (lambda f, ins, outs: f(ins, [], outs)) if fields == "plain" else executor.execute
    while version := pipe.recv():
        while fields != "plain" and version not in executor.stats().models:
            execute(physics, ins=[data[0, :1], data[1, :1]], outs=[data[2, :1]])
            time.sleep(0.01)
        sizes = np.exp(random.uniform(0, np.log(MAX_ROWS), calls)).astype(int)
        for size, start in zip(sizes, random.integers(MAX_ROWS, size=calls), strict=True):
            x, y, z = data[:, start : start + size]
            execute(physics, ins=[x, y], outs=[z])
        pipe.send((psutil.Process().memory_info().rss / 2**20, executor.stats()))
    executor.close()


def measure(fields: str, calls: int, swaps: int) -> float:
    """Print the course of the memory, and give its growth from the second tenth to the last."""
    context, resident = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as store:
        os.environ["AMS_STORE"] = store
        transport, (ours, theirs) = DirectoryTransport(Path(store)), context.Pipe()
        process = context.Process(target=rank, args=(fields, calls // swaps, theirs))
        process.start()
        theirs.close()
        for version in range(1, swaps + 1):
            data = model(96 + 37 * version % 65)
            transport.publish(Publication(version, "d", SCHEMA, version, data))
            ours.send(version)
            mib, stats = ours.recv()
            resident.append(mib)
            for frame in Path(store, "exchange", "frames").glob("*.frame"):  # in place of a stager
                frame.unlink()
        ours.send(0)
        process.join()
    if process.exitcode:
        sys.exit(f"the rank ended with code {process.exitcode}")
    tenths = [float(np.median(part)) for part in np.array_split(resident, 10)]
    print(f"{fields}: MiB in each tenth of the run:", *(f"{mib:.1f}" for mib in tenths))
    if fields != "plain":
        print(
            f"  {stats.calls:,} calls, {len(stats.models)} models, "
            f"{stats.share:.1%} of {stats.rows:,} rows by the surrogate"
        )
    print(f"  growth {tenths[-1] - tenths[1]:+.2f} MiB, ratio {tenths[-1] / tenths[1]:.3f}")
    return tenths[-1] - tenths[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--swaps", type=int, default=100, help="at least 10")
    parser.add_argument(
        "--fields",
        choices=["arrays", "tensors", "device-tensors"],
        default="arrays",
        help="the last are CPU tensors that take the device's path",
    )
    options = parser.parse_args()
    peer, ours = (measure(kind, options.calls, options.swaps) for kind in ("plain", options.fields))
    sys.exit(ours - peer > FLAT_MIB)


if __name__ == "__main__":
    main()
