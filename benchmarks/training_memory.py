"""The memory that a training job says its next round needs, beside the peak of that round."""

import json
import subprocess
import sys
import tempfile
import time
import uuid

import numpy as np

from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.store.shard import Shard
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.messages import StreamHeader

JOB = """
import json, sys
from ams.store.writer import StoreWriter
from ams.store.training import TrainingRequest, round_folder
from ams_train.job import TrainingRound

archive = StoreWriter(sys.argv[1])
tolerance, folder = archive.domain("d").tolerance, round_folder(archive.root)
request = TrainingRequest(domain="d", tolerance=tolerance, folder=folder, effort=0.2)
result = TrainingRound(archive, request).train()
status = dict(line.split(":") for line in open("/proc/self/status"))
print(json.dumps([result.memory, int(status["VmHWM"].split()[0]) * 1024]))
"""

NEW_ROWS = 150_000  # more than a round reads
SHARD_BYTES = 32 << 20


def add_rows(store_writer: StoreWriter, stream: StreamHeader, random: np.random.Generator) -> None:
    columns = stream.schema.n_inputs
    count = min(NEW_ROWS, SHARD_BYTES // (16 * columns))
    for _ in range(0, NEW_ROWS, count):
        inputs = random.random((count, columns))
        provenance = whole_call(count, time.time_ns(), Reason.NO_MODEL)
        rows = Rows(inputs, 2 + np.sin(3 * inputs), provenance)
        store_writer.commit_shard(Shard(stream, rows, {FrameId(uuid.uuid4().hex, 1): count}))


def measure(columns: int) -> tuple[int, int]:
    """The first round's estimate, and the second round's peak."""
    schema, rounds = Schema.of_columns(columns, columns), []
    stream = StreamHeader("d", schema, Tolerance.of(1e-3, 0, 0.01).by_column(schema))
    with tempfile.TemporaryDirectory() as folder:
        store_writer = StoreWriter(folder)
        store_writer.register(stream)
        for seed in range(2):
            add_rows(store_writer, stream, np.random.default_rng(seed))
            command = [sys.executable, "-c", JOB, folder]
            rounds.append(json.loads(subprocess.check_output(command)))
    return rounds[0][0], rounds[1][1]


def main() -> None:
    for columns in map(int, sys.argv[1:] or (2, 12, 100, 540)):
        estimate, peak = measure(columns)
        print(
            f"{columns} columns in and out: estimate {estimate >> 20} MiB, "
            f"peak {peak >> 20} MiB, ratio {estimate / peak:.2f}"
        )


if __name__ == "__main__":
    main()
