"""Supercritical water is pressed through a heated porous rod. Pressure spreads far faster than
heat, so the equations are stiff, and both solvers are implicit.

python sim.py                 # learns the equation of state first, and then solves
AMS_MODE=off python sim.py    # physics alone
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import CoolProp
import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.linalg import solve_banded
from scipy.sparse import diags

import ams

Array = NDArray[np.float64]
Eos = Callable[[Array, Array], tuple[Array, Array]]

WATER = CoolProp.AbstractState("HEOS", "Water")  # IAPWS-95
LENGTH, END_TIME = 1.0, 10.0  # m, s
MOBILITY, CONDUCTIVITY, HEATING = 1e-7, 50.0, 2e7  # m2/(Pa s), W/(m K), W/m3
INLET_PRESSURE, OUTLET_PRESSURE, INLET_TEMPERATURE = 26e6, 25e6, 690.0  # Pa, Pa, K
UNITS = np.array([100.0, 1e6])  # of a cell's two unknowns, density and specific energy
BAND = 3  # an unknown meets those of its own cell and of both neighbours


@ams.surrogate("water", rtol=1e-3, smooth=True, output_names=["p", "T"])
def eos(density: Array, energy: Array) -> tuple[Array, Array]:
    result = np.empty((2, len(density)))
    for row, (rho, e) in enumerate(zip(density.tolist(), energy.tolist(), strict=True)):
        WATER.update(CoolProp.DmassUmass_INPUTS, rho, e)
        result[:, row] = WATER.p(), WATER.T()
    return result[0], result[1]


def state_at(pressure: float) -> tuple[float, float]:
    WATER.update(CoolProp.PT_INPUTS, pressure, INLET_TEMPERATURE)
    return WATER.rhomass(), WATER.umass()


INLET_DENSITY, INLET_ENERGY = state_at(INLET_PRESSURE)


def rates(y: Array, eos: Eos) -> Array:
    """The time derivatives, by finite volumes, with Darcy's law and an upwind enthalpy."""
    density, energy = (y.reshape(-1, 2) * UNITS).T
    pressure, temperature = eos(density, energy)
    dx, x = LENGTH / len(density), np.linspace(0, 1, len(density))
    upstream = np.append(INLET_DENSITY, density)
    enthalpy = np.append(INLET_ENERGY, energy) + np.append(INLET_PRESSURE, pressure) / upstream
    drop = -np.diff(pressure, prepend=INLET_PRESSURE, append=OUTLET_PRESSURE)
    mass_flux = upstream * MOBILITY * drop / dx
    gradient = np.diff(temperature, prepend=temperature[0], append=temperature[-1]) / dx
    gain = -np.diff(mass_flux) / dx
    heat = -np.diff(mass_flux * enthalpy - CONDUCTIVITY * gradient) / dx
    heat += HEATING * np.exp(-(((x - 0.4) / 0.15) ** 2))
    return (np.column_stack([gain, (heat - energy * gain) / density]) / UNITS).ravel()


def by_bdf(y: Array) -> tuple[Array, int]:
    """The final state, and the calls of the equation of state. scipy takes its own differences."""
    calls = 0

    def counted(_: float, y: Array) -> Array:
        nonlocal calls
        calls += 1
        return rates(y, eos)

    pattern = diags([1.0] * (2 * BAND + 1), range(-BAND, BAND + 1), (len(y), len(y)))
    solution = solve_ivp(counted, (0, END_TIME), y, "BDF", rtol=1e-6, jac_sparsity=pattern)
    if not solution.success:
        raise SystemExit(solution.message)
    return solution.y[:, -1], calls


def linearise(y: Array) -> tuple[Array, Array]:
    """The rates, and their Jacobian as `solve_banded` takes it."""
    point = y.reshape(-1, 2) * UNITS
    values, derivatives = eos.jacobian(*point.T)

    def tangent(density: Array, energy: Array) -> tuple[Array, Array]:
        change = np.einsum("noi,ni->on", derivatives, np.column_stack([density, energy]) - point)
        return values[0] + change[0], values[1] + change[1]

    here, bands, width, step = (
        rates(y, tangent),
        np.zeros((2 * BAND + 1, len(y))),
        2 * BAND + 1,
        1e-7,
    )
    for first in range(width):  # unknowns that are this far apart share no equation
        moved = np.arange(first, len(y), width)
        slopes = (rates(y + step * np.isin(np.arange(len(y)), moved), tangent) - here) / step
        bands[:, moved] = np.pad(slopes, BAND)[moved + np.arange(width)[:, None]]
    return here, bands


def by_newton(y: Array, steps: int = 20) -> tuple[Array, int]:
    """The final state by backward Euler, and the iterations of Newton's method to 1e-8."""
    dt, iterations = END_TIME / steps, 0
    for _ in range(steps):
        old = y
        for _ in range(20):
            here, bands = linearise(y)
            bands *= -dt
            bands[BAND] += 1
            update = solve_banded((BAND, BAND), bands, old + dt * here - y)
            y, iterations = y + update, iterations + 1
            if np.abs(update).max() < 1e-8:
                break
        else:
            raise SystemExit("Newton's method does not converge")
    return y, iterations


def main() -> None:
    parser = argparse.ArgumentParser(description="A stiff flow of supercritical water.")
    parser.add_argument("--cells", type=int, default=100)
    parser.add_argument(
        "--save", type=Path, help="write each solver's calls, seconds and result (.json)"
    )
    args = parser.parse_args()
    pressures = np.linspace(INLET_PRESSURE, OUTLET_PRESSURE, args.cells + 2)[1:-1]
    start = (np.array(list(map(state_at, pressures))) / UNITS).ravel()

    results = {}
    with ams.session():
        pretraining = eos.pretrain(density=(70, 180), energy=(2.4e6, 3.1e6))
        for name, solve in (("BDF", by_bdf), ("Newton", by_newton)):
            began = time.perf_counter()
            with eos.hold():
                end, calls = solve(start)
            seconds = time.perf_counter() - began
            print(f"{name}: {calls} calls in {seconds:.2f} s")
            results[name] = {"calls": calls, "seconds": seconds, "state": end.tolist()}
    if args.save:
        args.save.write_text(json.dumps({"solvers": results, "pretraining": pretraining.seconds}))


if __name__ == "__main__":
    main()
