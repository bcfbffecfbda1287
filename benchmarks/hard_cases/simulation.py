"""Runs cases, each in a thread and a domain of its own, and recomputes every answer."""

import argparse
import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cases import CASES, Case

import ams
from ams.arrays import Array

PARTS = 60  # of a run, for which the counts are kept apart


def simulate(name: str, case: Case, args: argparse.Namespace) -> dict[str, object]:
    now, unseen, computed = 0.0, [], 0

    def routine(*x: Array) -> tuple[Array, ...]:
        nonlocal computed
        computed += len(x[0])
        if case.seconds_per_row:
            time.sleep(case.seconds_per_row * len(x[0]))
        return tuple(case.physics(now, [*x, *(values[: len(x[0])] for values in unseen)]))

    wrapped = routine if args.plain else ams.surrogate(name, case.rtol, risk=args.risk)(routine)
    random = np.random.default_rng([args.seed, args.run])
    calls = max(PARTS // 10, round(case.calls * args.length))
    # Rows, answers and violations; and the last two among the rows that come only once.
    counts = np.zeros((PARTS, 5), int)
    for call in range(calls * args.run // case.runs, calls * (args.run + 1) // case.runs):
        now, before = call / calls, computed
        inputs = case.inputs(random, case.rows, now)
        shown, unseen = inputs[: len(inputs) - case.hidden], inputs[len(inputs) - case.hidden :]
        got = wrapped(*shown)
        counts[int(now * PARTS), :2] += case.rows, case.rows - (computed - before)
        if computed - before < case.rows:
            got, exact = np.array(got, float), np.array(case.physics(now, inputs), float)
            wrong = ~(np.abs(got - exact) <= case.rtol * np.abs(exact)).all(axis=0)
            distinct = (inputs[0] != 0.25) & (got != exact).any(axis=0)
            counts[int(now * PARTS), 2:] += wrong.sum(), distinct.sum(), (wrong & distinct).sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return {"counts": counts.tolist(), "peak_mib": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--risk", type=float, default=0.01)
    parser.add_argument("--length", type=float, default=1, help="as a share of the full run")
    parser.add_argument("--run", type=int, default=0, help="of a case that has several")
    parser.add_argument("--plain", action="store_true", help="do not wrap the routine")
    args = parser.parse_args()
    with ThreadPoolExecutor(len(args.cases)) as threads:
        results = threads.map(lambda name: simulate(name, CASES[name], args), args.cases)
        print(json.dumps(dict(zip(args.cases, results, strict=True))))


if __name__ == "__main__":
    main()
