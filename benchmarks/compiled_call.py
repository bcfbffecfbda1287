"""A call from C beside the same call from Python. It fails if C adds more than 10 us.

The physics does nothing on either side, and the C side makes its views anew for every call. The
two take turns in short bursts, so that a change in the machine's speed affects both, and the time
is CPU time, so that other processes affect neither.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import ams
from ams.compiled import install

LIMIT_MICROSECONDS = 10
# Whether there is a model, the rows, and the number of inputs and of outputs.
CASES = [(False, 1, 2), (True, 1, 2), (True, 64, 2), (False, 64, 12), (True, 64, 12)]


def export(fields: int) -> str:
    """A network of three hidden layers, whose score is the first input: 1 in every tenth row."""
    torch.manual_seed(0)
    sizes = [fields, 64, 64, 64, fields + 1]
    layers = [torch.nn.Linear(a, b) for a, b in pairwise(sizes)]
    with torch.no_grad():
        for layer in layers:
            layer.weight[-1], layer.bias[-1] = 0, 0
            layer.weight[-1, 0 if layer is layers[0] else -1] = 1
    steps = [step for layer in layers for step in (layer, torch.nn.ReLU())]
    ams.export_mlp(torch.nn.Sequential(*steps[:-1]), path := f"{fields}.safetensors")
    return path


def from_python(domain: str, path: str, rows: int, fields: int, calls: int) -> float:
    model = ams.AMSRegisterAbstractModel(domain, 0.5, None if path == "-" else path)
    executor = ams.AMSCreateExecutor(model, 0, 1)
    values = [1.0 * (np.arange(rows) % 10 == 9) for _ in range(2 * fields)]
    ins, outs = values[:fields], values[fields:]

    def physics(*_: object) -> None:
        pass

    for call in range(-10, calls):
        if not call:
            began = time.process_time()
        ams.AMSExecute(executor, physics, ins, [], outs)
    spent = time.process_time() - began
    ams.AMSDestroyExecutor(executor)
    return spent / calls * 1e6


def compare(program: subprocess.Popen[str], calls: int, repeats: int) -> float:
    """Print each case, and return the most that C adds."""
    assert program.stdin and program.stdout
    print("model  rows  fields  Python us    C us  C adds (quartiles)     ratio")
    most = -np.inf
    for number, (with_model, rows, fields) in enumerate(CASES):
        case = f"case{number}", export(fields) if with_model else "-", rows, fields, calls
        python, c = [], []
        for _ in range(repeats):
            python.append(from_python(*case))
            print(*case, file=program.stdin, flush=True)
            c.append(float(program.stdout.readline()))
        low, added, high = np.quantile(np.subtract(c, python), [0.25, 0.5, 0.75])
        most, ours, theirs = max(most, added), statistics.median(c), statistics.median(python)
        print(
            f"{'yes' if with_model else 'no':5} {rows:5} {2 * fields:7} {theirs:10.1f} {ours:7.1f} "
            f"{added:7.1f} {f'({low:.1f} to {high:.1f})':16} {ours / theirs:.2f}x"
        )
    return float(most)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="in each burst")
    parser.add_argument("--repeats", type=int, default=31)
    args = parser.parse_args()
    os.environ.update(AMS_STORE="", AMS_BROKER="", AMS_MODE="")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # both sides on one core
    source = Path(__file__).absolute().with_suffix(".c")
    install.check_usable()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        flags = [*install.compile_flags(), *install.link_flags()]
        subprocess.run(["cc", "-O2", source, "-o", "timer", *flags], check=True)
        ams.AMSInit()
        pipe = subprocess.PIPE
        with subprocess.Popen(["./timer"], stdin=pipe, stdout=pipe, text=True) as program:
            most = compare(program, args.calls, args.repeats)
    print(f"C adds at most {most:.1f} us; the limit is {LIMIT_MICROSECONDS}")
    sys.exit(most > LIMIT_MICROSECONDS)


if __name__ == "__main__":
    main()
