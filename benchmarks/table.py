"""The real-gas example with what a careful user would try first: a bilinear table.

`table.py POINTS ...` builds POINTS by POINTS over the first call's range and a quarter more on each
side, and passes the other arguments to the example. Nothing checks its answers.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "examples" / "real_gas"))
import sim
from euler import Array

EXACT = sim.eos.__wrapped__


class Table:
    def __init__(self, points: int) -> None:
        self._points = points
        self._values: Array | None = None

    def _build(self, density: Array, energy: Array) -> Array:
        self._axes = [
            np.linspace(x.min() - np.ptp(x) / 4, x.max() + np.ptp(x) / 4, self._points)
            for x in (density, energy)
        ]
        grid = np.reshape(np.meshgrid(*self._axes, indexing="ij"), (2, -1, 1))
        values = np.full((3, grid.shape[1]), np.nan)
        for i, point in enumerate(zip(*grid, strict=True)):
            with suppress(ValueError):  # a corner lies where the fluid has two phases
                values[:, i] = np.concatenate(EXACT(*point))
        return values

    def __call__(self, density: Array, energy: Array) -> tuple[Array, ...]:
        if self._values is None:
            self._values = self._build(density, energy)
        x, y = (
            (v - a[0]) / (a[1] - a[0]) for v, a in zip((density, energy), self._axes, strict=True)
        )
        i, j = (np.clip(v.astype(int), 0, self._points - 2) for v in (x, y))
        x, y, corner = x - i, y - j, i * self._points + j
        a, b, c, d = (
            self._values.take(corner + k, 1) for k in (0, 1, self._points, self._points + 1)
        )
        return tuple((a + y * (b - a)) * (1 - x) + (c + y * (d - c)) * x)


if __name__ == "__main__":
    sim.eos = Table(int(sys.argv.pop(1)))
    sim.main()
