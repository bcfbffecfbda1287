"""A partially stirred reactor: parcels of hydrogen and air flow in, mix, burn and flow out.

Each step advances the stiff chemistry of each parcel with Cantera. Temperature and mass fractions
are inouts, and a hook keeps the surrogate's fractions non-negative, with a sum of one.

    python sim.py                 # physics alone
    ams run -- python sim.py
"""

import argparse
import time

import cantera
import numpy as np
from numpy.typing import NDArray

import ams

Array = NDArray[np.float64]

STEP, RESIDENCE, MIXING = 2e-6, 4e-4, 4e-5  # in s
INFLOW_TEMPERATURE = 700.0

GAS = cantera.Solution("h2o2.yaml")
REACTOR = cantera.IdealGasConstPressureReactor(GAS, clone=False)
NETWORK = cantera.ReactorNet([REACTOR])


def react(ins: list[Array], inouts: list[Array], outs: list[Array]) -> None:
    """One step of the chemistry at constant pressure, in place."""
    temperature, fractions = inouts
    for row in range(len(temperature)):
        GAS.TPY = temperature[row], cantera.one_atm, fractions[row]
        REACTOR.volume = 1  # or each parcel would go on from the last one's expansion
        REACTOR.syncState()
        NETWORK.initial_time = 0
        NETWORK.advance(STEP)
        temperature[row], fractions[row] = REACTOR.T, REACTOR.Y


def restore(inputs: list[Array], outputs: list[Array]) -> None:
    fractions = outputs[1]
    np.maximum(fractions, 0, out=fractions)
    fractions /= fractions.sum(axis=1, keepdims=True)


def mixture(*, burnt: bool) -> Array:
    """Temperature and mass fractions of the lean inflow, or of its products."""
    GAS.TP = INFLOW_TEMPERATURE, cantera.one_atm
    GAS.set_equivalence_ratio(0.5, "H2", "O2:1, N2:3.76")
    if burnt:
        GAS.equilibrate("HP")
    return np.array([GAS.T, *GAS.Y])


def main() -> None:
    parser = argparse.ArgumentParser(description="Hydrogen and air in a partially stirred reactor.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--parcels", type=int, default=256)
    parser.add_argument("--save", help="write the mean temperature and some answers (.npz)")
    args = parser.parse_args()

    fresh, random = mixture(burnt=False), np.random.default_rng(1)
    state = np.tile(mixture(burnt=True), (args.parcels, 1))
    means, samples = [], []
    began = time.perf_counter()
    # A fraction that is far below the radicals' 1e-3 need not be right to two digits.
    with ams.Executor("chemistry", rtol=1e-2, atol=[0, 1e-5], correct=restore) as executor:
        for _ in range(args.steps):
            state[random.random(args.parcels) < STEP / RESIDENCE] = fresh
            state += (state.mean(axis=0) - state) * STEP / (2 * MIXING)  # by exchange with the mean
            rows = random.integers(args.parcels, size=8)
            before = state[rows]
            executor.execute(react, inouts=[state[:, 0], state[:, 1:]])
            means.append(state[:, 0].mean())
            samples.append(np.hstack([before, state[rows]]))

    print(
        f"{args.steps} steps of {args.parcels} parcels in {time.perf_counter() - began:.1f} s; "
        f"mean temperature {np.mean(means):.1f} K"
    )
    if args.save:
        inputs, outputs = np.hsplit(np.concatenate(samples), 2)
        np.savez(args.save, state=[[np.mean(means)]], inputs=inputs, outputs=outputs)


if __name__ == "__main__":
    main()
