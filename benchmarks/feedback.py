"""Runs the examples whose answers are their next inputs, from an empty store.

Times are wall times of the whole commands, so start-up and training count. The ratio is all rows
over those that the physics computed, audits included. Violations are found by recomputing a random
sample of the answers. It exits with 1 if more than 1% of a sample's answers violate.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ams.arrays import Array
from end_to_end import EXAMPLES, run_alone, timed

AMS = [sys.executable, "-m", "ams_deploy"]


@dataclass(frozen=True)
class Case:
    example: str
    options: tuple[str, ...] = ()
    seeds: int = 1
    beside_physics: bool = False  # the longer cases would take hours without a surrogate


CASES = {
    "column": Case("reactive_transport", seeds=3, beside_physics=True),
    "premixed": Case("methane", seeds=3, beside_physics=True),
    "premixed-long": Case("methane", ("--steps", "40000")),
    "non-premixed": Case("methane", ("--steps", "20000", "--non-premixed")),
    "dodecane": Case("methane", ("--steps", "2000", "--fuel", "dodecane")),
}


def sampled_errors(case: Case, saved: Path) -> Array:
    """Each sampled row's largest error, in tolerances."""
    program, sample = runpy.run_path(str(EXAMPLES / case.example / "sim.py")), np.load(saved)
    if case.example == "methane":
        exact = sample["inputs"]
        fuel = "dodecane" if "dodecane" in case.options else "methane"
        program["Chemistry"](fuel)([], [exact[:, 0], exact[:, 1:]], [])
        widths = [1, exact.shape[1] - 1]
    else:
        exact = np.column_stack(program["equilibrium"].__wrapped__(sample["inputs"]))
        widths = [exact.shape[1] - 1, 1]
    rtol, atol = (np.repeat(program[name], widths) for name in ("RTOL", "ATOL"))
    errors: Array = (np.abs(sample["outputs"] - exact) / (atol + rtol * np.abs(exact))).max(axis=1)
    return errors


def compare_results(case: Case, reference: Path, saved: Path) -> str:
    exact, ours = np.load(reference), np.load(saved)
    if case.example == "methane":
        ratios = ours["mean"] / exact["mean"].clip(1e-300)
        errors = dict(zip(exact["names"], ratios - 1, strict=True))
        return ", ".join(f"mean {name} {errors[name]:+.3%}" for name in ("T", "CO", "NO"))
    gaps = np.abs(ours["outlet"] - exact["outlet"]).max(axis=0) / exact["outlet"].max(axis=0)
    return (
        f"outlet curves within {gaps.max():.2%} of their peaks, "
        f"elements within {np.abs(ours['created']).max():.1e}"
    )


def measure(name: str, seed: int, references: Path) -> bool:
    """Print one run's figures, and say whether it kept the promise."""
    case = CASES[name]
    program = EXAMPLES / case.example / "sim.py"
    simulation: list[str | Path] = [sys.executable, program, *case.options, "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as folder:
        store, saved = Path(folder, "store"), Path(folder, "learnt.npz")
        seconds, first = timed([*AMS, "run", "--store", store, "--", *simulation, "--save", saved])
        status = json.loads(subprocess.check_output([*AMS, "status", "--store", store, "--json"]))
        (domain,) = status["domains"].values()
        errors = sampled_errors(case, saved)
        # The physics repeats itself far more closely than this, and a float32 network does not.
        answers = errors[errors > 1e-5]
        violations = np.sum(answers > 1) / max(1, len(answers))
        print(
            f"{name}, seed {seed}: {domain['rows']:,} rows in {seconds:.1f} s, first model after "
            f"{first:.1f} s, ratio {1 / (1 - domain['share']):.1f}\n"
            f"  {violations:.2%} of {len(answers):,} sampled answers violate, "
            f"the worst by {errors.max():.1f} tolerances",
            flush=True,
        )
        if case.beside_physics:
            reference = references / f"{name}-{seed}.npz"
            alone = run_alone(simulation, reference)
            print(
                f"  physics alone {alone:.0f} s, {alone / seconds:.1f}x; "
                + compare_results(case, reference, saved),
                flush=True,
            )
    return bool(violations <= 0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", help="instead of each case's own")
    parser.add_argument(
        "--references", type=Path, help="keep the runs of the physics alone here, and reuse them"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kept = [
            measure(name, seed, args.references or Path(scratch))
            for name in args.cases or CASES
            for seed in args.seeds or range(1, CASES[name].seeds + 1)
        ]
    sys.exit(not all(kept))


if __name__ == "__main__":
    main()
