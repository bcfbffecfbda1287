"""Physics that is unkind to a surrogate. Each routine is a formula, so every answer can be checked.

`time` runs from 0 to 1 over a run. A routine's cost is a sleep, which leaves the cores to training.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ams.arrays import Array

Inputs = Callable[[Generator, int, float], list[Array]]
Physics = Callable[[float, list[Array]], list[Array]]


def uniform(count: int, shift: Callable[[float], float] = lambda time: 0.0) -> Inputs:
    """The first input is moved by `shift`, in widths of its range."""

    def draw(random: Generator, rows: int, time: float) -> list[Array]:
        first, *others = random.random((count, rows))
        return [first + shift(time), *others]

    return draw


def smooth(time: float, x: list[Array]) -> list[Array]:
    a, b, c, d = (*x, 0.5, 0.5)[:4]
    return [np.exp(0.4 * a + 0.5 * b * c) * (1 + 0.3 * d), 3 + np.sin(a + b) + 0.5 * c * d]


def changed(where: Callable[[list[Array]], Array | float]) -> Physics:
    """From halfway, the first output is larger by this share."""

    def physics(time: float, x: list[Array]) -> list[Array]:
        first, second = smooth(time, x)
        return [first * (1 + (time >= 0.5) * where(x)), second]

    return physics


def boundary(feature: Callable[[Array], Array]) -> Physics:
    """`feature` takes the distance from a curved phase boundary."""

    def physics(time: float, x: list[Array]) -> list[Array]:
        return [y * (1 + feature(x[1] - 0.3 - 0.4 * x[0] ** 2)) for y in smooth(time, x)]

    return physics


def zero(time: float, x: list[Array]) -> list[Array]:
    return [smooth(time, x)[0], np.sin(3 * x[0]) * (1 + x[2]) - 1.5 * x[1] - 0.2]


def decades(time: float, x: list[Array]) -> list[Array]:
    return [(1 + x[2]) * (0.1 + x[1]) ** 1.5 * np.exp(-30 / (1 + 3 * x[0]))]


def odd_inputs(random: Generator, rows: int, time: float) -> list[Array]:
    a, b = random.random((2, rows))
    material, solid = random.integers(4, size=rows), random.random(rows) < 0.3
    return [a, a.copy(), np.full(rows, 7.0), 1e5 * (1 + 1e-6 * b), material, solid]


def odd_physics(time: float, x: list[Array]) -> list[Array]:
    a, twin, constant, narrow, material, solid = x
    first, second = smooth(time, [0.5 * (a + twin), (narrow - 1e5) * 10, material / 3, solid])
    return [first * constant, second, material + solid]


def mostly_identical(random: Generator, rows: int, time: float) -> list[Array]:
    return list(np.where(random.random(rows) < 0.95, 0.25, random.random((3, rows))))


def noisy(time: float, x: list[Array]) -> list[Array]:
    return [y * (1 + 0.02 * np.sin(1e9 * x[0])) for y in smooth(time, x)]


def creeping(random: Generator, rows: int, time: float) -> list[Array]:
    """The same cells in every call, each on a slow orbit of its own."""
    phases, speeds = np.random.default_rng(rows).random((2, 3, rows))
    return list(0.5 + 0.5 * np.sin(2 * np.pi * (phases + speeds * time)))


def in_spot(x: list[Array]) -> Array:
    """True for 0.1% of the rows."""
    return np.hypot(x[0] - 0.6, x[1] - 0.4) < 0.018


def hot_spot(time: float, x: list[Array]) -> list[Array]:
    first, second = smooth(time, x)
    return [first + 1000 * np.exp(-((np.hypot(x[0] - 0.6, x[1] - 0.4) / 0.005) ** 2)), second]


def failing(time: float, x: list[Array]) -> list[Array]:
    return [np.where(in_spot(x), np.nan, y) for y in smooth(time, x)]


def coded(time: float, x: list[Array]) -> list[Array]:
    """An error code and a phase, both as floats."""
    return [*smooth(time, x), -999.0 * in_spot(x), 1.0 + (x[2] > 0.7)]


def rippled(time: float, x: list[Array]) -> list[Array]:
    """Hard to learn where the last of four ranks has its inputs."""
    ripple = 0.004 * (x[0] > 3) * np.sin(40 * x[0]) * np.sin(40 * x[1])
    return [y + ripple for y in smooth(time, x)]


@dataclass(frozen=True)
class Case:
    """The routine is not shown the last `hidden` inputs. A `timed` case also runs unwrapped.

    Each of several `ranks` has a range of the first input to itself, and the last has a sixteenth
    of the rows. `rare` picks rows whose violations are also counted apart.
    """

    inputs: Inputs
    physics: Physics
    calls: int = 4000
    rows: int = 256
    seconds_per_row: float = 5e-4
    rtol: float = 1e-3
    hidden: int = 0
    runs: int = 1
    timed: bool = False
    ranks: int = 1
    rare: Callable[[list[Array]], Array] | None = None


_HOPELESS = {"calls": 2000, "seconds_per_row": 1e-4, "timed": True}

CASES = {
    "drift": Case(uniform(4, lambda time: 2 * time), smooth, seconds_per_row=1e-3),
    "jump and return": Case(uniform(3, lambda time: 3.0 * (1 / 3 < time < 2 / 3)), smooth),
    "change everywhere": Case(uniform(3), changed(lambda x: 0.03)),
    "change in a region": Case(uniform(3), changed(lambda x: 0.05 * (x[0] > 0.9))),
    "change between runs": Case(uniform(3), changed(lambda x: 0.003), runs=2),
    "kink": Case(uniform(3), boundary(lambda distance: np.abs(distance))),
    "jump": Case(uniform(3), boundary(lambda distance: 0.3 * (distance > 0))),
    "zero crossing": Case(uniform(3), zero),
    "ten decades": Case(uniform(3), decades),
    "odd columns": Case(odd_inputs, odd_physics),
    "identical rows": Case(mostly_identical, smooth, rows=2048, seconds_per_row=1e-4),
    "creeping cells": Case(creeping, boundary(np.abs), rows=64, seconds_per_row=1e-3),
    "edit between runs": Case(
        uniform(3), changed(lambda x: 0.05 * (x[0] < 0.05)), 100, 20_000, 5e-5, runs=2
    ),
    "hot spot": Case(uniform(3), hot_spot, rows=1024, seconds_per_row=1e-4, rare=in_spot),
    "failures": Case(uniform(3), failing, rows=1024, seconds_per_row=1e-4, rare=in_spot),
    "classes": Case(uniform(3), coded, rows=1024, seconds_per_row=1e-4, rare=in_spot),
    "one hard rank": Case(uniform(2), rippled, seconds_per_row=2e-4, ranks=4),
    "calls of one row": Case(uniform(3), smooth, calls=120_000, rows=1, seconds_per_row=1e-3),
    "calls of a million": Case(uniform(3), smooth, calls=32, rows=10**6, seconds_per_row=2e-6),
    "noise": Case(uniform(3), noisy, **_HOPELESS),
    "hidden input": Case(uniform(4), smooth, hidden=1, **_HOPELESS),
    "beyond precision": Case(uniform(3), smooth, rtol=1e-9, **_HOPELESS),
    "ideal gas": Case(
        uniform(2), lambda time, x: [0.4 * (1 + x[0]) * (1 + x[1])], 400_000, 4096, 0, timed=True
    ),
}
