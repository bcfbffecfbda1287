"""A call with 10% misses, audits and collecting, beside the same call with none of them.

The time in the physics is left out. The time of the background thread counts where it holds up
the calls. The model has a gate like a trained one's, and its box refuses the rows that are to miss.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import never_skip_the_model, spread

import ams
from ams.arrays import Array
from ams.data.schema import Schema
from ams.model.backend import evaluate
from ams.model.file import encode_model
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Gate, Model, plain_columns
from ams_train.soap import random_layers

NETWORKS = ("2-32-32-32-3", "12-64-64-64-12", "54-256-256-56")
SECONDS = 0.4


def gated_model(widths: list[int]) -> Model:
    random = np.random.default_rng(0)
    error_estimator, whitening = (
        random_layers([widths[-2], *x], random) for x in ((16, 16, 1), widths[-2:-1])
    )
    inputs, outputs = (
        plain_columns(INPUT_COLUMN, widths[0]),
        plain_columns(OUTPUT_COLUMN, widths[-1]),
    )
    inputs["high"][0], outputs["shift"] = 1, 10
    schema, layers = Schema.of_columns(widths[0], widths[-1]), random_layers(widths, random)
    gate = Gate(tuple(error_estimator), whitening[0], 1e9, 0.5)
    return Model(schema, inputs, outputs, tuple(layers), gate, 1e3)


def seconds(executor: ams.Executor, inputs: Array, n_out: int) -> float:
    def physics(ins: list[Array], _: list[Array], outs: list[Array]) -> None:
        time.sleep(0)  # as compiled physics does, it lets the background thread run
        for out in outs:
            out[:] = 10

    ins, outs = list(inputs), list(np.empty((n_out, inputs.shape[1])))
    before, began = executor.stats(), time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        executor.execute(physics, ins, (), outs)
    elapsed, after = time.perf_counter() - began, executor.stats()
    assert after.no_model == after.violations == 0
    return (elapsed - after.physics_seconds + before.physics_seconds) / (after.calls - before.calls)


def compare(name: str, rows: int, folder: Path) -> None:
    model, path = gated_model([int(width) for width in name.split("-")]), folder / "model"
    path.write_bytes(encode_model(model))
    n_in, n_out = model.schema.n_inputs, model.schema.n_outputs
    clean = np.random.default_rng(0).random((n_in, rows))
    missing = clean.copy()
    missing[0] += np.random.default_rng(1).random(rows) < 0.1
    assert not evaluate(model, clean.T).verdicts.any()
    os.environ["AMS_STORE"] = ""
    with ams.Executor("plain", model=path, threshold=1e3) as plain:
        os.environ["AMS_STORE"] = str(folder)
        with ams.Executor("full", rtol=0.5, model=path) as full:
            pairs = [
                (seconds(plain, clean, n_out), seconds(full, missing, n_out)) for _ in range(5)
            ]
    without, with_misses = 1e6 * np.median(pairs, axis=0)
    ratios = spread(b / a for a, b in pairs)
    print(f"{name:<15}{rows:>7}{without:>12.1f}{with_misses:>12.1f}  {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--rows", type=int, nargs="*", default=[1024, 65536])
    args = parser.parse_args()
    never_skip_the_model()
    print(f"{'':<15}   rows   none (µs)    10% (µs)")
    for name, rows in itertools.product(args.networks, args.rows):
        with tempfile.TemporaryDirectory() as folder:
            compare(name, rows, Path(folder))


if __name__ == "__main__":
    main()
