"""Vortices stir hot and cold supercritical CO2. Nearly all the time goes to the equation of state.

python sim.py                 # physics alone
ams run -- python sim.py      # learns the equation of state as it runs
"""

import argparse
import time

import CoolProp
import euler
import numpy as np
from euler import Array

import ams

CO2 = CoolProp.AbstractState("HEOS", "CO2")  # Span and Wagner (1996)
# Time step over cell width, in s/m: a Courant number of 0.4 for signals of 550 m/s. It is fixed
# so that two runs end at the same simulated time.
DT_DX = 0.4 / 550


@ams.surrogate("eos", rtol=1e-3)
def eos(density: Array, energy: Array) -> tuple[Array, Array, Array]:
    """Pressure, temperature and sound speed from density and specific internal energy."""
    result = np.empty((3, len(density)))
    for row, (rho, e) in enumerate(zip(density.tolist(), energy.tolist(), strict=True)):
        CO2.update(CoolProp.DmassUmass_INPUTS, rho, e)
        result[:, row] = CO2.p(), CO2.T(), CO2.speed_sound()
    return result[0], result[1], result[2]


def initial_state(cells: int) -> Array:
    """Smooth fields of 325 to 475 K and 12 to 18 MPa; no two cells are alike."""
    centres = 2 * np.pi * (np.arange(cells) + 0.5) / cells
    x, y = np.meshgrid(centres, centres, indexing="ij")
    temperature = 400 + 55 * np.sin(y + 0.4 * np.sin(x)) + 20 * np.cos(2 * x + y + 0.7)
    pressure = 15e6 + 2e6 * np.sin(x + 0.3) * np.cos(y + 1.1) + 1e6 * np.cos(2 * y - x)
    density, energy = np.empty((2, cells, cells))
    for cell in np.ndindex(cells, cells):
        CO2.update(CoolProp.PT_INPUTS, pressure[cell], temperature[cell])
        density[cell], energy[cell] = CO2.rhomass(), CO2.umass()
    u = 60 * np.sin(x) * np.cos(y) + 25 * np.sin(2 * y)
    v = -60 * np.cos(x) * np.sin(y) + 10 * np.sin(x + 0.5)
    return euler.conserved(density, u, v, energy)


def main() -> None:
    parser = argparse.ArgumentParser(description="2-D Euler flow of supercritical CO2.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--cells", type=int, default=64, help="cells along each side")
    parser.add_argument("--save", help="write the final state and a sample of answers (.npz)")
    args = parser.parse_args()

    state = initial_state(args.cells)
    grid = state.shape[1:]
    rng = np.random.default_rng(0)
    samples = []
    began = time.perf_counter()
    for _ in range(args.steps):
        density, energy = state[0].ravel(), euler.internal_energy(state).ravel()
        pressure, temperature, sound = eos(density, energy)
        if args.save:
            rows = rng.integers(density.size, size=16)
            samples.append([f[rows] for f in (density, energy, pressure, temperature, sound)])
        state = euler.advance(state, pressure.reshape(grid), sound.reshape(grid), DT_DX)

    print(f"{args.steps} steps of {grid[0]}x{grid[1]} cells in {time.perf_counter() - began:.1f} s")
    if args.save:
        rows_by_column = np.concatenate(samples, axis=1).T
        np.savez(
            args.save, state=state, inputs=rows_by_column[:, :2], outputs=rows_by_column[:, 2:]
        )


if __name__ == "__main__":
    main()
