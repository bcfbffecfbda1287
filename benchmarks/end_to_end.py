"""Runs an example with the physics alone, then under `ams run` from an empty store.

Times are wall times of the whole commands, so start-up and training count. The errors do not rely
on the audits: the example saves a random sample of the answers that it got, and the physics
recomputes them here.
"""

import argparse
import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from ams.arrays import Array

EXAMPLES = Path(__file__).parent.parent / "examples"
# For each example: its domain, and the parts of the state that it saves.
CASES = {
    "real_gas": ("eos", ("density", "x momentum", "y momentum", "total energy")),
    "drift": ("ionisation", ("mean electron density", "mean pressure", "mean energy")),
    "combustion": ("chemistry", ("mean temperature",)),
}
RTOLS = {"real_gas": 1e-3, "drift": 1e-3, "combustion": 1e-2}  # as each states it


def timed(command: list[str | Path], **variables: str) -> tuple[float, float]:
    """The seconds until it ends, and until it first uses a model."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AMS_")}
    environment |= {"AMS_LOG_LEVEL": "info"} | variables
    began, first, said = time.perf_counter(), math.inf, ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        for line in process.stdout:
            said += line
            if "using model" in line:
                first = min(first, time.perf_counter() - began)
    if process.returncode:
        sys.exit(said)
    return time.perf_counter() - began, first


def run_alone(simulation: list[str | Path], reference: Path) -> float:
    """The seconds that the physics alone takes. A reference that exists is not run again."""
    seconds = reference.with_suffix(".seconds")
    if not seconds.exists():
        reference.parent.mkdir(parents=True, exist_ok=True)
        seconds.write_text(str(timed([*simulation, "--save", reference], AMS_MODE="off")[0]))
    return float(seconds.read_text())


def floors(example: str) -> list[float]:
    """Each output field's `atol` over its `rtol`, as the example states them."""
    return [0, 1e-3] if example == "combustion" else [0]


def sampled_errors(example: str, saved: Path) -> Array:
    """For each sampled row, the smallest `rtol` that it keeps."""
    sys.path.insert(0, str(EXAMPLES / example))
    program, sample = runpy.run_path(str(EXAMPLES / example / "sim.py")), np.load(saved)
    if example == "combustion":
        exact = sample["inputs"]
        program["react"]([], [exact[:, 0], exact[:, 1:]], [])
        size = np.abs(exact) + np.repeat(floors(example), [1, exact.shape[1] - 1])
    else:
        result = program[CASES[example][0]].__wrapped__(*sample["inputs"].T)
        exact = np.column_stack(result) if isinstance(result, tuple) else result
        size = np.abs(exact)
    errors: Array = (np.abs(sample["outputs"] - exact) / size).max(axis=1)
    return errors


def state_errors(example: str, reference: Path, saved: Path) -> dict[str, float]:
    states = np.load(reference)["state"], np.load(saved)["state"]
    return {
        name: float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))
        for name, exact, ours in zip(CASES[example][1], *states, strict=True)
    }


def compare_table(error: float, alone: float, steps: list[str], saved: Path) -> None:
    """The coarsest table that 99% of rows find as accurate. Only its own build is counted."""
    for points in np.geomspace(32, 512, 9).round().astype(int):
        table = [sys.executable, Path(__file__).with_name("table.py"), str(points)]
        seconds = timed([*table, *steps, "--save", saved])[0]
        errors = sampled_errors("real_gas", saved)
        if np.quantile(errors, 0.99) <= error:
            break
    print(
        f"a table of {points}x{points}: {seconds:.1f} s, {alone / seconds:.1f}x; 99% of rows "
        f"within {np.quantile(errors, 0.99):.1e} (AMS {error:.1e}), "
        f"largest error {errors.max():.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=CASES)
    parser.add_argument("--steps", help="instead of the example's own")
    parser.add_argument("--repeats", type=int, default=3, help="runs under `ams run`")
    parser.add_argument("--rtols", type=float, nargs="*", default=[], help="others to run once")
    parser.add_argument("--json", type=Path, help="write each run's figures, for plot.py")
    parser.add_argument(
        "--references", type=Path, help="keep the run of the physics alone here, and reuse it"
    )
    args = parser.parse_args()
    example, records = args.example, list[dict[str, Any]]()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        steps = ["--steps", args.steps] if args.steps else []
        simulation = [sys.executable, EXAMPLES / example / "sim.py", *steps]
        reference, saved = (
            (args.references or folder) / f"{example}{args.steps or ''}.npz",
            folder / "learnt.npz",
        )
        alone = run_alone(simulation, reference)
        print(f"{example}: physics alone {alone:.1f} s", flush=True)

        def measure(label: str, store: str, rtol: float = RTOLS[example]) -> dict[str, Any]:
            launcher = [sys.executable, "-m", "ams_deploy", "run", "--store", folder / store, "--"]
            tolerance = {"rtol": rtol, "atol": [rtol * x for x in floors(example)], "risk": 0.01}
            stated = json.dumps({CASES[example][0]: tolerance})
            seconds, first = timed([*launcher, *simulation, "--save", saved], AMS_TOLERANCES=stated)
            errors, states = sampled_errors(example, saved), state_errors(example, reference, saved)
            answered = errors[errors > 1e-9]  # one that differs at all is the surrogate's
            print(
                f"{label}, rtol {rtol:g}: {seconds:.1f} s, {alone / seconds:.1f}x, "
                f"first model after {first:.1f} s\n"
                f"  {len(answered) / len(errors):.1%} of {len(errors):,} sampled rows by the "
                f"surrogate, {np.sum(answered > rtol) / max(1, len(answered)):.3%} of them outside "
                f"the tolerance, largest error {errors.max():.1e}\n"
                "  relative L2 difference of the state: "
                + ", ".join(f"{part} {error:.1e}" for part, error in states.items()),
                flush=True,
            )
            error = float(np.quantile(errors, 0.99))
            return {"example": example, "rtol": rtol, "gain": alone / seconds, "error": error}

        records += [measure("empty store", f"store-{n}") for n in range(args.repeats)]
        gains = [record["gain"] for record in records]
        for repeat in range(args.repeats):
            measure("stored model", f"store-{repeat}")
        if example == "real_gas":
            error = statistics.median(record["error"] for record in records)
            compare_table(error, alone, steps, saved)
        records += [measure("empty store", f"store-{rtol}", rtol) for rtol in args.rtols]
    print(f"from nothing: {statistics.median(gains):.1f}x ({min(gains):.1f} to {max(gains):.1f})")
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps(records))


if __name__ == "__main__":
    main()
