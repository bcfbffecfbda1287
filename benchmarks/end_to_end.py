"""Runs an example with the physics alone, then under `ams run` from an empty store.

Times are wall times of the whole commands, so start-up and training count. The errors do not rely
on the audits: the example saves a random sample of the answers that it got, and the physics
recomputes them here.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples"
# For each example: its wrapped routine, and the parts of the state that it saves.
CASES = {
    "real_gas": ("eos", ("density", "x momentum", "y momentum", "total energy")),
    "drift": ("ionisation", ("mean electron density", "mean pressure", "mean energy")),
}
RTOL = 1e-3


def timed(command: list[str | Path]) -> float:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AMS_")}
    began = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began


def describe_errors(example: str, saved: Path) -> str:
    """A row that differs from the physics at all is one that the surrogate answered."""
    sys.path.insert(0, str(EXAMPLES / example))
    physics = runpy.run_path(str(EXAMPLES / example / "sim.py"))[CASES[example][0]].__wrapped__
    sample = np.load(saved)
    result = physics(*sample["inputs"].T)
    exact = np.column_stack(result) if isinstance(result, tuple) else result
    errors = np.abs(sample["outputs"] / exact - 1).max(axis=1)
    answered = errors[errors > 1e-11]
    if not len(answered):
        return "the surrogate answered no sampled row"
    return (
        f"{len(answered) / len(errors):.1%} of {len(errors):,} sampled rows by the surrogate, "
        f"{np.mean(answered > RTOL):.3%} of them outside rtol, largest error {answered.max():.1e}"
    )


def describe_states(example: str, reference: Path, saved: Path) -> str:
    parts = zip(
        CASES[example][1], np.load(reference)["state"], np.load(saved)["state"], strict=True
    )
    return ", ".join(
        f"{name} {np.linalg.norm(ours - exact) / np.linalg.norm(exact):.1e}"
        for name, exact, ours in parts
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=CASES)
    parser.add_argument("--steps", default="3000")
    parser.add_argument("--repeats", type=int, default=3, help="runs under `ams run`")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulation = [sys.executable, EXAMPLES / args.example / "sim.py", "--steps", args.steps]
        reference, saved = folder / "alone.npz", folder / "learnt.npz"
        alone = timed([*simulation, "--save", reference])
        print(f"{args.example}, {args.steps} steps: physics alone {alone:.1f} s", flush=True)

        def measure(label: str, store: Path) -> float:
            launcher = [sys.executable, "-m", "ams_deploy", "run", "--store", store, "--"]
            seconds = timed([*launcher, *simulation, "--save", saved])
            print(f"{label}: {seconds:.1f} s, {alone / seconds:.1f}x")
            print(f"  {describe_errors(args.example, saved)}")
            difference = describe_states(args.example, reference, saved)
            print(f"  relative L2 difference of the state: {difference}", flush=True)
            return alone / seconds

        gains = [measure("empty store", folder / f"store-{n}") for n in range(args.repeats)]
        measure("stored model", folder / "store-0")
    print(f"from nothing: {statistics.median(gains):.1f}x ({min(gains):.1f} to {max(gains):.1f})")


if __name__ == "__main__":
    main()
