"""Times the ways in which Python programs use AMS, each beside the same program without it.

solvers: examples/implicit_flow, whose solves are timed after `pretrain`.
sampler: examples/sampler from an empty store, with as many calls as take the physics ten minutes.
    That time is extrapolated from the first 20,000 calls, since all cost the same.
costly: the calls that a routine of 50 ms needs before its first model, and before it gains.
short: what `ams run` adds to a program of half a second that uses a stored model.
cheap: a run of 13 s whose physics is cheaper than any network.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import spread

from end_to_end import EXAMPLES, timed

RUN = [Path(sys.executable).with_name("ams"), "run", "--", sys.executable]

COSTLY = """
import math, random, time, ams

@ams.surrogate("costly", rtol=1e-3)
def f(x, y):
    time.sleep(0.05)
    return math.exp(0.4 * x) * (2 + math.sin(x + 2 * y))

first = 0
while (stats := f.stats()).surrogate_rows < 1000:
    first = first or (stats.calls if stats.models else 0)
    f(random.random(), random.random())
print(f"costly: a model after {first} calls; 1,000 answers after {stats.physics_rows} of physics")
"""
SHORT = """
import sys, time, numpy as np, ams

began = time.perf_counter()

@ams.surrogate("short", rtol=1e-3)
def f(x, y):
    time.sleep(2e-5 * len(x))
    return np.exp(0.4 * x) * (2 + np.sin(x + 2 * y))

while time.perf_counter() - began < float(sys.argv[1]):
    f(*np.random.random((2, 1000)))
"""
CHEAP = """
import sys, numpy as np, ams

def f(density, energy):
    return 0.4 * density * energy

f = ams.surrogate("cheap", rtol=1e-3)(f) if sys.argv[2:] else f
density, energy = 1 + np.random.random((2, 4096))
for step in range(int(sys.argv[1])):
    energy = energy + 1e-9 * np.diff(f(density, energy), append=0)
"""


def saved(*command: str | Path, **variables: str) -> dict:
    timed([*command, "--save", "saved.json"], **variables)
    return json.loads(Path("saved.json").read_text())


def solvers() -> None:
    program = [sys.executable, EXAMPLES / "implicit_flow/sim.py"]
    plain, learnt = saved(*program, AMS_MODE="off"), saved(*program)
    print(f"solvers: pretraining takes {learnt['pretraining']:.1f} s")
    for name, exact in plain["solvers"].items():
        ours = learnt["solvers"][name]
        error = np.abs(np.divide(ours["state"], exact["state"]) - 1).max()
        print(
            f"  {name}: {ours['calls']} calls beside {exact['calls']}, "
            f"{ours['seconds']:.2f} s beside {exact['seconds']:.1f} s, "
            f"{exact['seconds'] / ours['seconds']:.1f}x; the result within {error:.1e}"
        )


def sampler() -> None:
    program = EXAMPLES / "sampler/sim.py"
    per_call = saved(sys.executable, program, "--calls", "20000", AMS_MODE="off")["seconds"] / 20000
    calls = round(600 / per_call)
    seconds, first = timed([*RUN, program, "--calls", str(calls), "--save", "saved.json"])
    exact = runpy.run_path(str(program))["flame_temperature"].__wrapped__
    answers = json.loads(Path("saved.json").read_text())["answers"]
    errors = np.array([abs(answer / exact(*point) - 1) for *point, answer in answers])
    print(
        f"sampler: {calls:,} calls of {1e3 * per_call:.2f} ms in {seconds:.1f} s, "
        f"{600 / seconds:.1f}x, first model after {first:.1f} s; "
        f"{np.mean(errors > 1e-3):.2%} of {len(errors):,} sampled calls violate"
    )


def costly() -> None:
    subprocess.run([*RUN, "-c", COSTLY], check=True, stderr=subprocess.DEVNULL)


def short() -> None:
    timed([*RUN, "-c", SHORT, "5"])
    program = ["-c", SHORT, "0.37"]
    pairs = [(timed([sys.executable, *program])[0], timed([*RUN, *program])[0]) for _ in range(9)]
    print(
        f"short: {spread((b - a for a, b in pairs), ' s')} are added to "
        f"{spread((a for a, _ in pairs), ' s')}"
    )


def cheap() -> None:
    trial = [timed([sys.executable, "-c", CHEAP, str(steps)])[0] for steps in (0, 100_000)]
    program = ["-c", CHEAP, str(round(13 * 100_000 / (trial[1] - trial[0])))]
    pairs = [
        (timed([sys.executable, *program])[0], timed([*RUN, *program, "wrapped"])[0])
        for _ in range(3)
    ]
    print(
        f"cheap: {spread((100 * (b / a - 1) for a, b in pairs), '%', 1)} longer than "
        f"{spread((a for a, _ in pairs), ' s', 1)}"
    )


CASES: dict[str, Callable[[], None]] = {
    case.__name__: case for case in (solvers, sampler, costly, short, cheap)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(CASES)}")
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            CASES[name]()
