"""A call of one cell from C, beside the same call from Python, and a compiled rank's start.

The network is 2-32-32-32-3 with a gate. Audits are on, and their rows go to a store. The time in
the physics is left out. The contestants take turns, so a ratio's spread is over rounds.
"""

import argparse
import os
import re
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
from misses import gated_model, seconds
from timing import never_skip_the_model, spread

import ams
from ams.compiled import install
from ams.model.file import encode_model

PHYSICS_MICROSECONDS = 50


class Run(NamedTuple):
    """What compiled_call.c prints."""

    call_microseconds: float
    share: float
    start_milliseconds: float
    start_kib: float


def from_c(threads: int, calls: int, mode: str = "learn", before: tuple[str, ...] = ()) -> Run:
    physics = 0 if mode == "off" else PHYSICS_MICROSECONDS
    command = [*before, "./timer", "model", *map(str, (threads, calls, physics))]
    printed = subprocess.check_output(command, env=os.environ | {"AMS_MODE": mode})
    run = Run(*map(float, printed.split()))
    assert run.share > 0.95 or mode == "off" or not calls
    return run


def from_python() -> float:
    with ams.Executor("python", rtol=0.5, model="model") as executor:
        return 1e6 * seconds(executor, np.full((2, 1), 0.5), 3)


def files_opened() -> int:
    """By a rank that makes one call, the dynamic loader's included."""
    from_c(1, 0, before=("strace", "-f", "-z", "-e", "trace=open,openat", "-o", "trace"))
    return len(set(re.findall(r'"(.*)"', Path("trace").read_text())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="in each round")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    source = Path(__file__).absolute().with_suffix(".c")
    never_skip_the_model()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(AMS_STORE=folder, AMS_BROKER="", AMS_MODE="")
        flags = [*install.compile_flags(), *install.link_flags()]
        subprocess.run(["cc", "-O2", "-fopenmp", source, "-o", "timer", *flags], check=True)
        Path("model").write_bytes(encode_model(gated_model([2, 32, 32, 32, 3])))
        cases = (1, args.calls), (2, args.calls), (1, args.calls, "off")
        rounds = [
            [from_python(), *(from_c(*case).call_microseconds for case in cases)]
            for _ in range(args.rounds)
        ]
        python, one, two, off = np.transpose(rounds)
        print(f"from C: {spread(one, ' us')}, {spread(python / one)} as fast as from Python")
        print(f"on two OpenMP threads: {spread(one / two)} as fast as on one")
        print(f"in the mode off: {spread(off, ' us', 3)}")
        starts = [from_c(1, 0) for _ in range(args.rounds)]
        print(
            f"until the first answer: {spread((x.start_milliseconds for x in starts), ' ms')}, "
            f"{spread((x.start_kib / 1024 for x in starts), ' MiB')} resident in all; "
            f"{files_opened()} files opened by the end"
        )


if __name__ == "__main__":
    main()
