"""How soon a rank is ready, and how soon and how smoothly it takes up a new model."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from misses import gated_model
from timing import spread

from ams.data.tolerance import Tolerance
from ams.model.file import encode_model
from ams.store.writer import StoreWriter
from ams.transport.messages import StreamHeader

REPEATS, SWAPS = 7, 30
FIRST_CALL = """
import numpy as np, ams
ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x)(np.ones(8))
"""
# It notes when each call that first used a model ended, and how much longer than usual it took.
RANK = """
import statistics, sys, time, numpy as np, ams
from timing import never_skip_the_model

never_skip_the_model()
ins, outs, times, seen = list(np.random.random((12, 256))), list(np.empty((12, 256))), [], 0
with ams.Executor("d", rtol=0.5) as executor:
    while seen < int(sys.argv[1]):
        began = time.perf_counter()
        executor.execute(lambda _, __, outs: [out.fill(10) for out in outs], ins, (), outs)
        times.append(time.perf_counter() - began)
        if len(executor.stats().models) > seen:
            print(time.time(), times[-1] - statistics.median(times[-200:]), flush=True)
            seen += 1
"""


def seconds_of(code: str, **variables: str) -> float:
    """Inside a new interpreter, whose own start does not count."""
    timed = f"import time; t = time.perf_counter()\n{code}\nprint(time.perf_counter() - t)"
    command, environment = [sys.executable, "-c", timed], os.environ | variables
    return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def start_up(folder: Path) -> None:
    programs = (FIRST_CALL, "import numpy", "import torch")
    runs = [[seconds_of(x, AMS_STORE=str(folder)) for x in programs] for _ in range(REPEATS)]
    ours, numpy, torch = np.transpose(runs)
    print(
        f"import ams and a first call: {spread(1e3 * ours, ' ms', 0)}, which is "
        f"{spread(ours / torch, '', 3)} of import torch; "
        f"NumPy takes {1e3 * np.median(numpy):.0f} ms"
    )


def swaps(folder: Path) -> None:
    model, store_writer = gated_model([12, 64, 64, 64, 12]), StoreWriter(folder)
    model = replace(model, tolerance=Tolerance.of(0.5, 0, 0.01).by_column(model.schema))
    store_writer.register(StreamHeader("d", model.schema))
    command = [sys.executable, "-c", RANK, str(SWAPS)]
    environment = {"AMS_STORE": str(folder), "PYTHONPATH": str(Path(__file__).parent)}
    delays, added = [], []
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE) as rank:
        assert rank.stdout
        for pause in np.random.default_rng(0).uniform(0.05, 0.15, SWAPS):
            time.sleep(pause)  # or each publication would keep step with the rank's looks
            entry, began = store_writer.add_model("d", model, {}), time.time()
            store_writer.publish("d", entry)
            used, longer = map(float, rank.stdout.readline().split())
            delays.append(1e3 * (used - began))
            added.append(1e3 * longer)
    size = len(encode_model(model)) >> 10
    print(
        f"from publishing a model of {size} KiB to its use: {spread(delays[1:], ' ms', 0)}; "
        f"the call that swaps takes {statistics.median(added[1:]):.3f} ms longer"
    )


if __name__ == "__main__":
    for measure in (start_up, swaps):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name))
