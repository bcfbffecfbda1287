"""Simulates the audits and the threshold alone, to see how often a run breaks the promise.

No physics and no network runs. A kind of run says how likely each call's rows are to violate, the
product's own auditor and threshold controller see what they would see, and the violations among
the answers are counted. A model that is withdrawn is replaced by one that is no better. It exits
with 1 if more than 5% of the runs of a kind have more violations than the promise allows.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.signal
import scipy.stats

from ams.arrays import Array
from ams.core.binding import GRACE

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from core_parts import LEVELS, Part, compared, lib, new_auditor

Random = np.random.Generator
MOST_CALLS = 1500

SCORES = LEVELS - 0.1  # one in each of the controller's bins
SHARES = np.exp(-0.5 * (SCORES + 3) ** 2) / np.exp(-0.5 * (SCORES + 3) ** 2).sum()
# A bin's violation rate over the mean rate, if the score sees the error and if it does not.
SIGHTED, BLIND = np.exp(SCORES) / (SHARES @ np.exp(SCORES)), np.ones(len(SCORES))


def log_uniform(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def steady(random: Random, calls: int, risk: float) -> Array:
    """From a tenth of the risk to ten times it."""
    return np.full(calls, risk * log_uniform(random, 0.1, 10))


def borderline(random: Random, calls: int, risk: float) -> Array:
    """Just above the risk, which is the hardest to notice."""
    return np.full(calls, risk * random.uniform(1, 2))


def creeping(random: Random, calls: int, risk: float) -> Array:
    """Each of 64 to 256 cells has an error that wanders slowly, so violations come in streaks."""
    keep = 1 - 1 / log_uniform(random, 10, 1000)
    noise = random.normal(size=(random.integers(64, 257), calls))
    noise[:, 1:] *= np.sqrt(1 - keep**2)
    errors = scipy.signal.lfilter([1], [1, -keep], noise)
    limit = scipy.stats.norm.isf(risk * log_uniform(random, 0.3, 20) / 2)
    rates: Array = (np.abs(errors) > limit).mean(axis=0)
    return rates


def bursts(random: Random, calls: int, risk: float) -> Array:
    """A sound model, but for some stretches in which many rows violate."""
    rates = np.full(calls, risk * 0.2)
    for start in random.integers(calls, size=random.integers(1, 20)):
        rates[start : start + 1 + int(calls * log_uniform(random, 1e-3, 0.1))] = random.random()
    return rates


def drifting(random: Random, calls: int, risk: float) -> Array:
    """Errors grow a hundredfold, until each retraining puts them back."""
    phase = np.arange(calls) / calls * log_uniform(random, 1, 30) % 1
    rates: Array = risk * 0.1 * 100**phase
    return rates


def changing(random: Random, calls: int, risk: float) -> Array:
    """The physics changes in some of the rows, before the run or at any time in it."""
    changed = np.arange(calls) >= random.integers(calls) * (random.random() < 0.7)
    return np.where(changed, log_uniform(random, risk, 1), risk * 0.1)


Errors = Callable[[Random, int, float], Array]
KINDS: dict[str, tuple[Errors, int]] = {  # with the number of ranks
    "steady": (steady, 1),
    "borderline": (borderline, 1),
    "creeping": (creeping, 1),
    "bursts": (bursts, 1),
    "drifting": (drifting, 1),
    "changing": (changing, 1),
    "unlike ranks": (steady, 4),
}


class Tally(NamedTuple):
    rows: int
    answers: int
    violations: int


def simulate_rank(random: Random, rates: Array, rows: int, risk: float, ranks: int) -> Tally:
    """Calls of `rows` rows, which violate at the mean `rates`."""
    shape = SIGHTED if random.random() < 0.5 else BLIND
    auditor, controller = new_auditor(Part("budget", risk), ranks), Part("threshold", risk)
    controller.begin_model(0.0, 0, False)
    counts = random.multinomial(rows, SHARES, len(rates))
    bad_counts = random.binomial(counts, np.minimum(1, np.outer(rates, shape)))
    answers = violations = 0
    for rows_by_bin in np.stack([counts - bad_counts, bad_counts], axis=1):  # sound, violating
        accepted = rows_by_bin * (below := controller.threshold > SCORES)
        rate = auditor.rate(rows, misses := rows - int(accepted.sum()))
        auditor.count(rows, misses, rate)
        audited = random.binomial(accepted, rate)
        audits, finding = int(audited.sum()), lib.AUDITS_PASS
        if audits:
            seen = int(audited[1].sum())
            finding = auditor.judge(int(accepted.sum()), audits, seen, rate).finding
        checked, weights = rows_by_bin, np.ones(len(SCORES))
        if finding == lib.AUDITS_PASS:
            answers += int(accepted.sum()) - audits
            violations += int((accepted - audited)[1].sum())
            checked, weights = rows_by_bin - accepted + audited, np.where(below, 1 / rate, 1)
        elif finding == lib.AUDITS_ALARM:
            controller.tighten()
            auditor.restart()
        if checked.any():
            violated, bins = np.divmod(
                np.repeat(np.arange(checked.size), checked.flat), len(SCORES)
            )
            evidence = compared(SCORES[bins], 2 * violated, weights[bins])
            controller.update(*evidence, auditor.escalation())
    return Tally(rows * len(rates), answers, violations)


def simulate_run(kind: str, seed: int, risk: float, most_rows: float) -> Tally:
    errors, ranks = KINDS[kind]
    random, tallies = np.random.default_rng([seed, list(KINDS).index(kind)]), []
    for _ in range(ranks):
        rows = log_uniform(random, 100, most_rows)
        calls = int(log_uniform(random, 1, min(rows, MOST_CALLS)))
        rates = errors(random, calls, risk)
        tallies.append(simulate_rank(random, rates, int(rows / calls), risk, ranks))
    return Tally(*map(sum, zip(*tallies, strict=True)))


def kept(kind: str, run: Tally, risk: float) -> bool:
    return run.violations <= risk * run.answers + GRACE * KINDS[kind][1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"of: {', '.join(KINDS)}")
    parser.add_argument("--runs", type=int, default=1000, help="of each kind")
    parser.add_argument("--risk", type=float, default=0.01)
    parser.add_argument("--most-rows", type=float, default=1.2e7, help="on a rank")
    args, worst = parser.parse_args(), 1.0
    for kind in args.kinds or KINDS:
        runs = [simulate_run(kind, seed, args.risk, args.most_rows) for seed in range(args.runs)]
        share = np.mean([kept(kind, run, args.risk) for run in runs])
        worst = min(worst, float(share))
        answered = np.median([run.answers / run.rows for run in runs])
        print(
            f"{kind}: {share:.1%} of {len(runs):,} runs keep the promise; the median run answers "
            f"{answered:.0%} of its rows, and the longest {max(run.answers for run in runs):,}",
            flush=True,
        )
    sys.exit(worst < 0.95)


if __name__ == "__main__":
    main()
