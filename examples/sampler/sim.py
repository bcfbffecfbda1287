"""Which mixtures burn at 2,100 K? A Metropolis sampler asks a routine of plain numbers, one point
at a time.

python sim.py                 # physics alone
ams run -- python sim.py      # learns the routine as it runs
"""

import argparse
import json
import math
import random
import time
from pathlib import Path

import cantera

import ams

GAS = cantera.Solution("gri30.yaml")
RANGES = ((0.5, 0.95), (300.0, 800.0), (1e5, 2e6))  # of the routine's three arguments
MEASURED, UNCERTAINTY = 2100.0, 40.0  # K


@ams.surrogate("flame", rtol=1e-3, output_names=["T"])
def flame_temperature(equivalence_ratio: float, temperature: float, pressure: float) -> float:
    """Of methane and air, burnt to equilibrium."""
    GAS.set_equivalence_ratio(equivalence_ratio, "CH4", "O2:1, N2:3.76")
    GAS.TP = temperature, pressure
    GAS.equilibrate("HP")
    return GAS.T


def main() -> None:
    parser = argparse.ArgumentParser(description="Samples the mixtures that burn at 2,100 K.")
    parser.add_argument("--calls", type=int, default=600_000)
    parser.add_argument("--save", type=Path, help="write the loop's time and some answers (.json)")
    args = parser.parse_args()

    random.seed(0)
    point, log_likelihood, total, answers = [0.7, 500.0, 1e6], -math.inf, 0.0, []
    began = time.perf_counter()
    for call in range(args.calls):
        proposal = []
        for x, (low, high) in zip(point, RANGES, strict=True):  # a walk that wraps around
            proposal.append(low + (x - low + (high - low) * random.gauss(0, 0.2)) % (high - low))
        answer = flame_temperature(*proposal)
        proposed = -0.5 * ((answer - MEASURED) / UNCERTAINTY) ** 2
        if proposed - log_likelihood > math.log(1 - random.random()):
            point, log_likelihood = proposal, proposed
        total += point[0]
        if call % 100 == 0:
            answers.append([*proposal, answer])
    seconds = time.perf_counter() - began
    print(f"mean equivalence ratio {total / args.calls:.4f} after {seconds:.1f} s")
    if args.save:
        args.save.write_text(json.dumps({"seconds": seconds, "answers": answers}))


if __name__ == "__main__":
    main()
