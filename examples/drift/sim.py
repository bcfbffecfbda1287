"""Ionisation of hydrogen, helium and carbon in gas that heats up for the whole run.

Four inputs, three outputs. The temperatures at the end lie wholly above those at the start, so
each model is soon out of date.

    python sim.py                 # physics alone
    ams run -- python sim.py
"""

import argparse
import math
import time

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

import ams

Array = NDArray[np.float64]

BOLTZMANN = 8.617333e-5  # eV/K
SAHA = 2.414683e21  # (2 pi m k / h^2)^(3/2), in m^-3 K^-3/2
BOHR = 5.291772e-11  # m
EXCITED_LEVELS = range(2, 53)
# For each element, each stage's ionisation energy in eV and the weight of its ground state.
ELEMENTS = (
    ((13.598, 2),),
    ((24.587, 1), (54.418, 2)),
    ((11.260, 9), (24.383, 6), (47.888, 1), (64.494, 2)),
)


def partition(stage: int, energy: float, weight: float, kt: float, electrons: float) -> float:
    """Hydrogen-like levels, each fading out as its orbit reaches the neighbouring charges."""
    total = weight
    for n in EXCITED_LEVELS:
        survival = math.exp(-electrons * (4 * BOHR * n * n / (stage + 1)) ** 3)
        total += weight * n * n * survival * math.exp(-energy * (1 - 1 / (n * n)) / kt)
    return total


def balance(temperature: float, shares: tuple[float, ...], electrons: float) -> tuple[float, float]:
    """Free electrons and ionisation energy for each nucleus, by the Saha equation."""
    kt, free, stored = BOLTZMANN * temperature, 0.0, 0.0
    for share, stages in zip(shares, ELEMENTS, strict=True):
        sums = [partition(i, *stage, kt, electrons) for i, stage in enumerate(stages)] + [1.0]
        population, spent, total, charge, energy = 1.0, 0.0, 1.0, 0.0, 0.0
        for i, (potential, _) in enumerate(stages):
            step = 2 * SAHA * temperature**1.5 * math.exp(-potential / kt) / electrons
            population *= step * sums[i + 1] / sums[i]
            spent += potential
            total += population
            charge += (i + 1) * population
            energy += spent * population
        free += share * charge / total
        stored += share * energy / total
    return free, stored


def cell(temperature: float, nuclei: float, helium: float, carbon: float) -> tuple[float, ...]:
    shares = (1 - helium - carbon, helium, carbon)

    def excess(log_electrons: float) -> float:
        free = balance(temperature, shares, math.exp(log_electrons))[0]
        return math.log(free * nuclei) - log_electrons

    electrons = math.exp(brentq(excess, math.log(nuclei) - 30, math.log(nuclei) + 2, xtol=1e-12))
    free, stored = balance(temperature, shares, electrons)
    thermal = (1 + free) * BOLTZMANN * temperature
    return electrons, nuclei * thermal * 1.602177e-19, 1.5 * thermal + stored


@ams.surrogate("ionisation", rtol=1e-3)
def ionisation(temperature: Array, nuclei: Array, helium: Array, carbon: Array) -> Array:
    """Electron density (m^-3), pressure (Pa) and energy for each nucleus (eV), as `[N, 3]`."""
    columns = (temperature.tolist(), nuclei.tolist(), helium.tolist(), carbon.tolist())
    return np.array([cell(*row) for row in zip(*columns, strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Ionisation in gas that heats up steadily.")
    parser.add_argument("--steps", type=int, default=1900)
    parser.add_argument("--cells", type=int, default=256)
    parser.add_argument("--save", help="write the mean outputs and a sample of answers (.npz)")
    args = parser.parse_args()

    rng, sampler = np.random.default_rng(1), np.random.default_rng(0)
    means, samples = [], []
    began = time.perf_counter()
    for step in range(args.steps):
        heat, density, helium, carbon = rng.random((4, args.cells))
        temperature = 10_000 + 8_000 * (heat + 2.2 * step / args.steps)
        inputs = (temperature, 1e21 * 100**density, 0.05 + 0.2 * helium, 0.05 * carbon)
        outputs = ionisation(*inputs)
        means.append(outputs.mean(axis=0))
        if args.save:
            samples.append(
                np.column_stack([*inputs, outputs])[sampler.integers(args.cells, size=16)]
            )

    print(f"{args.steps} steps of {args.cells} cells in {time.perf_counter() - began:.1f} s")
    if args.save:
        rows = np.concatenate(samples)
        np.savez(args.save, state=np.transpose(means), inputs=rows[:, :4], outputs=rows[:, 4:])


if __name__ == "__main__":
    main()
