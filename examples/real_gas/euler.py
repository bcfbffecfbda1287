"""Second-order finite volumes (MUSCL-Hancock, HLLC) for 2-D Euler flow on a periodic square.

The scheme takes pressure and sound speed as given, so it works with any equation of state.
A conserved state is an array [4, n, n]: density, x momentum, y momentum and total energy.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def conserved(density: Array, u: Array, v: Array, energy: Array) -> Array:
    """The conserved state for a velocity field and a specific internal energy."""
    return density * np.stack([np.ones_like(u), u, v, energy + 0.5 * (u * u + v * v)])


def internal_energy(state: Array) -> Array:
    """Specific internal energy, in J/kg."""
    density, mx, my, total = state
    energy: Array = (total - 0.5 * (mx * mx + my * my) / density) / density
    return energy


def advance(state: Array, pressure: Array, sound_speed: Array, dt_dx: float) -> Array:
    """The state one time step later; `dt_dx` is the step divided by the cell width."""
    density = state[0]
    cells = np.stack([density, *(state[1:3] / density), pressure, density * internal_energy(state)])
    slopes = [_limited_slope(cells, axis) for axis in (1, 2)]

    divergence = slopes[0][1] + slopes[1][2]
    rate = cells[1] * slopes[0] + cells[2] * slopes[1]
    rate[0] += density * divergence
    rate[1] += slopes[0][3] / density
    rate[2] += slopes[1][3] / density
    rate[3] += density * sound_speed**2 * divergence
    rate[4] += (cells[4] + pressure) * divergence
    halfway = cells - 0.5 * dt_dx * rate

    result = state.copy()
    for axis, slope in enumerate(slopes, start=1):
        left, right = halfway + 0.5 * slope, np.roll(halfway - 0.5 * slope, -1, axis)
        sound = np.maximum(sound_speed, np.roll(sound_speed, -1, axis - 1))
        flux = _hllc_flux(left, right, sound, axis)
        result -= dt_dx * (flux - np.roll(flux, 1, axis))
    return result


def _limited_slope(cells: Array, axis: int) -> Array:
    """Van Leer's harmonic mean of the one-sided differences."""
    ahead = np.roll(cells, -1, axis) - cells
    behind = np.roll(ahead, 1, axis)
    slope: Array = 2 * np.maximum(ahead * behind, 0) / (ahead + behind + 1e-300)
    return slope


def _hllc_flux(left: Array, right: Array, sound: Array, axis: int) -> Array:
    """Flux through the faces normal to `axis`, from (density, u, v, p, internal energy)."""
    slowest = np.minimum(np.minimum(left[axis], right[axis]) - sound, 0)
    fastest = np.maximum(np.maximum(left[axis], right[axis]) + sound, 0)
    mass_left = left[0] * (slowest - left[axis])
    mass_right = right[0] * (fastest - right[axis])
    contact = (right[3] - left[3] + mass_left * left[axis] - mass_right * right[axis]) / (
        mass_left - mass_right
    )

    from_left = contact >= 0
    side = np.where(from_left, left, right)
    wave = np.where(from_left, slowest, fastest)
    density, u, v, pressure, internal = side
    normal = side[axis]
    squeeze = (wave - normal) / (wave - contact)
    star_pressure = pressure + density * (wave - normal) * (contact - normal)
    total = internal + 0.5 * density * (u * u + v * v)
    star_total = squeeze * total + (star_pressure * contact - pressure * normal) / (wave - contact)

    mass = density * squeeze * contact
    flux = np.stack([mass, mass * u, mass * v, (star_total + star_pressure) * contact])
    flux[axis] = mass * contact + star_pressure
    return flux
