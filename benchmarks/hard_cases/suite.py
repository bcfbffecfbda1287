"""Runs each hard case under `ams run` from an empty store, and prints one table.

The speed-up is over the sum of the routine's sleeps, or for a timed case over a plain run. It exits
with 1 if more than `risk` of the answers of any run violate.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import CASES

import ams
from ams.arrays import Array

SIMULATION = [sys.executable, str(Path(__file__).with_name("simulation.py"))]
QUICK = 0.2


@dataclass(frozen=True)
class Outcome:
    seconds: float
    counts: Array  # as `simulation.py` keeps them
    peak_mib: int
    stale: int  # rows of the training set that the final physics disagrees with
    summary: str

    def share(self, start: float = 0, stop: float = 1) -> float:
        part = self.counts[round(start * len(self.counts)) : round(stop * len(self.counts))]
        return part[:, 1].sum() / max(1, part[:, 0].sum())

    @property
    def violations(self) -> float:
        """Among all answers, or among those to rows that come once, whichever is worse."""
        _, answers, wrong, distinct, distinct_wrong, *_ = self.counts.sum(axis=0)
        return max(wrong / max(1, answers), distinct_wrong / max(1, distinct))


def timed(command: list[str]) -> tuple[float, subprocess.CompletedProcess[str]]:
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began, done


def run_case(name: str, *options: str) -> Outcome:
    case, seconds, counts, stale = CASES[name], 0.0, 0, 0
    with tempfile.TemporaryDirectory() as store:
        launcher = [sys.executable, "-m", "ams_deploy", "run", "--store", store, "--"]
        for run in range(case.runs):
            took, done = timed([*launcher, *SIMULATION, name, *options, "--run", str(run)])
            result = json.loads(done.stdout)[name]
            seconds, counts = seconds + took, counts + np.array(result["counts"])
        if name.startswith("change"):
            inputs, outputs = ams.Store(store).read(name, "data")
            exact = np.column_stack(case.physics(1.0, list(inputs.T)))
            stale = int((np.abs(outputs / exact - 1) > case.rtol).any(axis=1).sum())
    return Outcome(seconds, counts, result["peak_mib"], stale, done.stderr)


def remarks(name: str, outcome: Outcome) -> str:
    half = len(outcome.counts) // 2
    if name.startswith("change"):
        wrong = outcome.counts[half : half + half // 3, 2].sum()
        return f"{wrong:,} wrong after the change; {outcome.stale} old rows still trained on"
    if CASES[name].rare:
        rare, wrong = outcome.counts[:, 5:].sum(axis=0)
        return f"{wrong:,} of {rare:,} rare rows wrong"
    if name == "jump and return":
        worst = (outcome.counts[:, 2] / outcome.counts[:, 0]).max()
        return f"worst 60th of the run {worst:.2%} wrong; {outcome.share(2 / 3, 0.7):.1%} on return"
    if name.startswith("calls of"):
        return f"peak {outcome.peak_mib} MiB"
    return " ".join(outcome.summary.partition("  note ")[2].split())


def row(name: str, form: str) -> tuple[str, bool]:
    case, risk = CASES[name], 0.001 if form == "strict" else 0.01
    if form == "quick":
        seeds = [run_case(name, "--seed", str(n), "--length", str(QUICK)) for n in range(1, 6)]
        outcome = max(seeds, key=lambda each: each.violations)
    else:
        outcome = run_case(name, "--risk", str(risk))
    plain = case.seconds_per_row * outcome.counts[:, 0].sum()
    plain /= max(1, case.ranks - 15 / 16)
    if case.timed and (form == "full" or not plain):
        length = str(QUICK if form == "quick" else 1)
        plain = timed([*SIMULATION, name, "--plain", "--length", length])[0]
    line = (
        f"{name:<20} {form:<6} {risk:>5.1%} {plain / outcome.seconds:>7.2f}x "
        f"{outcome.share():>6.1%} {outcome.share(0.9):>6.1%} {outcome.violations:>10.3%}  "
        + (remarks(name, outcome) if form != "quick" else "the worst of five seeds")
    )
    return line, outcome.violations <= risk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--forms", nargs="+", default=["full", "strict", "quick"])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, which blurs the times")
    args = parser.parse_args()
    wanted = [(name, form) for form in args.forms for name in args.cases or CASES]
    print(f"{'case':<20} form    risk speed-up  share at end violations", flush=True)
    kept = True
    with ThreadPoolExecutor(args.jobs) as threads:
        for line, within in threads.map(lambda each: row(*each), wanted):
            print(line, flush=True)
            kept &= within
    sys.exit(not kept)


if __name__ == "__main__":
    main()
