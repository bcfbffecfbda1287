"""A first round of training on a store of one million rows, and on one of ten million."""

import itertools
import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
from common import Figures, compare, milliseconds, new_store, options, shard, stream

import ams
from ams.store.maintenance import remove_entries
from ams.store.writer import StoreWriter
from ams_train.sources import read_training_data

SHARD_ROWS = 50_000
JOB = """
import json, sys
from ams.store.writer import StoreWriter
from ams.store.training import TrainingRequest, round_folder
from ams_train.job import TrainingRound

archive = StoreWriter(sys.argv[1])
tolerance, folder = archive.domain("d").tolerance, round_folder(archive.root)
request = TrainingRequest(domain="d", tolerance=tolerance, folder=folder)
result = TrainingRound(archive, request).train()
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps([result.trained, result.seconds, int(status["VmHWM"].split()[0]) * 1024]))
"""


def measure(store_writer: StoreWriter) -> Figures:
    reading = milliseconds(
        lambda: read_training_data(store_writer, stream("d"), np.random.default_rng(0))
    )
    output = subprocess.check_output([sys.executable, "-c", JOB, store_writer.root])
    trained, seconds, peak = json.loads(output)
    if not trained:
        sys.exit("the round did not train")
    # Without its selection, the next round is a first one again.
    remove_entries(store_writer, "d", ams.Store(store_writer.root).entries("d", "data"))
    return {
        "a whole round, s": seconds,
        "  choosing and reading its rows, s": reading / 1e3,
        "the trainer's peak memory, MB": peak / 1e6,
    }


def main() -> None:
    sizes, repeats = options(__doc__, 1_000_000)
    sequence = itertools.count(1)
    with ExitStack() as stack:
        archives = [stack.enter_context(new_store(["d"])) for _ in sizes]
        for store_writer, size in zip(archives, sizes, strict=True):
            for start in range(0, size, SHARD_ROWS):
                store_writer.commit_shard(shard("d", next(sequence), min(SHARD_ROWS, size - start)))
        compare("Stored rows", sizes, [list(map(measure, archives)) for _ in range(repeats)])


if __name__ == "__main__":
    main()
