"""Runs cases, each in a thread and a domain of its own, and recomputes every answer."""

import argparse
import json
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from cases import CASES

import ams
from ams.arrays import Array

PARTS = 60  # of a run, for which the counts are kept apart


def simulate_rank(name: str, args: argparse.Namespace, rank: int = 0) -> Array:
    """For each part of the run: rows, answers and violations; the last two among the rows that come
    only once; and the rare rows with their violations."""
    case, now, unseen, computed = CASES[name], 0.0, [], 0
    if case.ranks > 1:
        os.environ |= {"PMI_RANK": str(rank), "PMI_SIZE": str(case.ranks)}
    rows = case.rows // 16 if 0 < rank == case.ranks - 1 else case.rows

    def routine(*x: Array) -> tuple[Array, ...]:
        nonlocal computed
        computed += len(x[0])
        if case.seconds_per_row:
            time.sleep(case.seconds_per_row * len(x[0]))
        return tuple(case.physics(now, [*x, *(values[: len(x[0])] for values in unseen)]))

    wrapped = routine if args.plain else ams.surrogate(name, case.rtol, risk=args.risk)(routine)
    random = np.random.default_rng([args.seed, args.run, rank])
    calls = max(PARTS // 10, round(case.calls * args.length))
    counts = np.zeros((PARTS, 7), int)
    for call in range(calls * args.run // case.runs, calls * (args.run + 1) // case.runs):
        now, before = call / calls, computed
        inputs, part = case.inputs(random, rows, now), counts[int(now * PARTS)]
        if rank:
            inputs[0] += rank
        shown, unseen = inputs[: len(inputs) - case.hidden], inputs[len(inputs) - case.hidden :]
        got = wrapped(*shown)
        part[:2] += rows, rows - (computed - before)
        rare = case.rare(inputs) if case.rare else np.False_
        part[5] += rare.sum()
        if computed - before < rows:
            got, exact = np.array(got, float), np.array(case.physics(now, inputs), float)
            wrong = ~(np.abs(got - exact) <= case.rtol * np.abs(exact)).all(axis=0)
            answered = ~np.isnan(got[0]) & (got != exact).any(axis=0)
            wrong, distinct = wrong & answered, answered & (inputs[0] != 0.25)
            part[2:5] += wrong.sum(), distinct.sum(), (wrong & distinct).sum()
            part[6] += (wrong & rare).sum()
    return counts


def simulate(name: str, args: argparse.Namespace) -> dict[str, object]:
    if (ranks := CASES[name].ranks) == 1:
        counts = simulate_rank(name, args)
    else:
        with ProcessPoolExecutor(ranks, get_context("spawn"), max_tasks_per_child=1) as processes:
            counts = sum(processes.map(partial(simulate_rank, name, args), range(ranks)))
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
        results = threads.map(lambda name: simulate(name, args), args.cases)
        print(json.dumps(dict(zip(args.cases, results, strict=True))))


if __name__ == "__main__":
    main()
