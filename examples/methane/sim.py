"""Methane burning in a pairwise-mixing stirred reactor, with the 53 species of GRI-Mech 3.0.

This is the test problem of Pope (Combust. Theory Modelling 1, 1997). Particles flow in and out,
mix in pairs, and change partners at random. Cantera advances the chemistry of each in every step.
Temperature and mass fractions are inouts, so every answer is part of the next step's input.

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

STEP, RESIDENCE, MIXING, PAIRING = 1e-4, 1e-2, 1e-3, 1e-3  # in s
AIR = "O2:0.21, N2:0.79"
# The mechanism's file, its phase, and the name of the fuel in it.
FUELS = {
    "methane": ("gri30.yaml", "gri30", "CH4"),
    "dodecane": ("nDodecane_Reitz.yaml", "nDodecane_IG", "c12h26"),
}
# For the temperature, and for the mass fractions.
RTOL, ATOL = [1e-3, 1e-2], [0, 1e-6]


class Chemistry:
    """One step of the chemistry at constant pressure, in the form that `Executor` calls."""

    def __init__(self, fuel: str) -> None:
        file, phase, self.fuel = FUELS[fuel]
        self.gas = cantera.Solution(file, phase, transport_model=None)
        self._reactor = cantera.IdealGasConstPressureReactor(self.gas, clone=False)
        self._network = cantera.ReactorNet([self._reactor])
        self._network.rtol, self._network.atol = 1e-6, 1e-12

    def __call__(self, ins: list[Array], inouts: list[Array], outs: list[Array]) -> None:
        temperature, fractions = inouts
        for row in range(len(temperature)):
            self.gas.TPY = temperature[row], cantera.one_atm, fractions[row]
            self._reactor.volume = 1  # or each particle would go on from the last one's expansion
            self._reactor.syncState()
            self._network.initial_time = 0
            self._network.advance(STEP)
            temperature[row], fractions[row] = self.gas.T, self.gas.Y

    def stream(self, temperature: float, moles: str = "", *, burnt: bool = False) -> Array:
        """Enthalpy and mass fractions of a gas; without `moles`, of stoichiometric fuel and air."""
        self.gas.TPX = temperature, cantera.one_atm, moles or AIR
        if not moles:
            self.gas.set_equivalence_ratio(1, self.fuel, AIR)
        if burnt:
            self.gas.equilibrate("HP")
        return np.array([self.gas.enthalpy_mass, *self.gas.Y])

    def temperatures(self, particles: Array) -> Array:
        """Of rows of enthalpy and mass fractions."""
        result = np.empty(len(particles))
        for row, particle in enumerate(particles):
            self.gas.HPY = particle[0], cantera.one_atm, particle[1:]
            result[row] = self.gas.T
        return result


def inflow(chemistry: Chemistry, *, premixed: bool) -> tuple[Array, list[float]]:
    """The streams, with the burnt pilot last, and their shares of the mass flow."""
    stream = chemistry.stream
    if premixed:
        return np.array([stream(600), stream(600, burnt=True)]), [0.95, 0.05]
    streams = [stream(300, AIR), stream(300, f"{chemistry.fuel}:1"), stream(1113, burnt=True)]
    return np.array(streams), [0.85, 0.05, 0.1]


def flow_and_mix(
    particles: Array, streams: Array, shares: list[float], random: np.random.Generator
) -> None:
    """Replace some pairs by inflow, give those and some others new partners, and mix each pair."""
    pairs = np.arange(len(particles)).reshape(-1, 2)
    leaving, parting = (int(len(pairs) * STEP / t + random.random()) for t in (RESIDENCE, PAIRING))
    moved = random.permutation(pairs)[: leaving + parting].ravel()
    particles[moved[: 2 * leaving]] = random.choice(streams, 2 * leaving, p=shares)
    particles[moved] = particles[random.permutation(moved)]
    exchange = (particles[1::2] - particles[::2]) * -np.expm1(-2 * STEP / MIXING) / 2
    particles[::2] += exchange
    particles[1::2] -= exchange


def main() -> None:
    parser = argparse.ArgumentParser(description="Combustion in a pairwise-mixing reactor.")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--pairs", type=int, default=50, help="of particles")
    parser.add_argument("--fuel", choices=FUELS, default="methane")
    parser.add_argument("--non-premixed", action="store_true", help="air and fuel enter apart")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--save", help="write the mean state and a sample of answers (.npz)")
    args = parser.parse_args()

    chemistry, random = Chemistry(args.fuel), np.random.default_rng(args.seed)
    streams, shares = inflow(chemistry, premixed=not args.non_premixed)
    particles, sampler = np.tile(streams[-1], (2 * args.pairs, 1)), np.random.default_rng(0)
    means, samples = [], []
    began = time.perf_counter()
    names = ["T", *chemistry.gas.species_names]
    with ams.Executor(args.fuel, rtol=RTOL, atol=ATOL, output_names=names) as executor:
        for _ in range(args.steps):
            flow_and_mix(particles, streams, shares, random)
            temperature, fractions = chemistry.temperatures(particles), particles[:, 1:]
            rows = sampler.integers(len(particles), size=1 + 4000 // args.steps)
            before = np.column_stack([temperature[rows], fractions[rows]])
            executor.execute(chemistry, inouts=[temperature, fractions])
            samples.append(np.column_stack([before, temperature[rows], fractions[rows]]))
            means.append([temperature.mean(), *fractions.mean(axis=0)])

    mean = np.mean(means[len(means) // 2 :], axis=0)
    print(
        f"{args.steps} steps of {len(particles)} particles in {time.perf_counter() - began:.1f} s; "
        f"mean temperature {mean[0]:.1f} K in the second half"
    )
    if args.save:
        inputs, outputs = np.hsplit(np.concatenate(samples), 2)
        np.savez(args.save, names=names, mean=mean, inputs=inputs, outputs=outputs)


if __name__ == "__main__":
    main()
