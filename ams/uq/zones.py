"""Exclusion zones: boxes of inputs that go to the physics, since a model is known to fail there.

A score cannot see what the model has never learnt, such as a small hot spot or a corner where the
physics fails. So a *counterexample*, a row that the gate accepted and that violated, opens a zone
around it. The physics then shows the model's error on every row inside: each further counterexample
reshapes the zone and prolongs its life, and each sound row shortens it. docs/promise.md states the
method.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.inference.reference import unwarp, warp

MAX_ZONES = 32

# The constants below were chosen on the examples and the hard cases in benchmarks/.
# A new zone is sized to hold at most this share of the rows, judged by the latest audits. Without
# enough of those, its radius is the default. Radii are in scales of the model's inputs.
_FIRST_SHARE, _SAMPLE_ROWS, _LEAST_SAMPLE = 0.01, 512, 32
_DEFAULT_RADIUS, _MAX_RADIUS = 0.2, 2.0
_LEAST_MARGIN = 0.2  # beyond a zone's counterexamples, as a share of their range
# A zone's credit is the number of sound rows that it may still refuse. A counterexample earns
# credit in proportion to its error in tolerances, up to a limit for each and for their sum.
_CREDIT_PER_TOLERANCE, _MOST_EARNED, _MOST_SAVED = 3, 30, 200
# An audit stands for many rows, so the zone that it opens gets more: a minimum, and a grant from a
# fund that grows by a share of the accepted rows.
_AUDIT_CREDIT, _MOST_GRANTED = 16, 3000
_FIRST_FUND, _FUND_SHARE, _LEAST_GRANT = 500.0, 0.005, 8
_NEW_PER_CALL = 8
_CHUNK_VALUES = 1 << 20
_ESTABLISHED = 8  # counterexamples, from which a zone counts as a region of its own


@dataclass
class _Zone:
    """`low`, `high` and `radius` are in the warped inputs of the model that opened it."""

    columns: Array
    low: Array  # of the counterexamples
    high: Array
    radius: Array
    credit: float
    count: int = 1

    def __post_init__(self) -> None:
        self._reshape()

    def _reshape(self) -> None:
        """Set `box`, the lowest and the highest raw inputs. Margins shrink as evidence grows."""
        spread = (self.high - self.low) * max(_LEAST_MARGIN, min(1, 4 / self.count))
        margin = self.radius / self.count + spread
        corners = unwarp(self.columns, np.stack([self.low - margin, self.high + margin]))
        self.box = np.sort(corners, axis=0)

    def absorb(self, inputs: Array, errors: Array, free: Array) -> Array:
        """Take the `free` rows inside, and those that growing brings inside. Return their mask."""
        taken = np.zeros(len(free), bool)
        while True:
            inside = free & ~taken & _inside(self.box[None], inputs)[0]
            violating = inside & (errors > 1)
            taken |= inside
            earned = np.minimum(_CREDIT_PER_TOLERANCE * errors[violating], _MOST_EARNED).sum()
            balance = self.credit + earned - np.count_nonzero(inside & ~violating)
            self.credit = min(balance, max(self.credit, _MOST_SAVED))
            if self.credit <= 0 or not violating.any():
                return taken
            points = np.vstack([self.low, self.high, warp(self.columns, inputs[violating])])
            self.low, self.high = points.min(axis=0), points.max(axis=0)
            self.count += len(points) - 2
            self._reshape()


def _inside(boxes: Array, inputs: Array) -> Array:
    """`[boxes, rows]`: whether each row lies in each box."""
    step = max(1, _CHUNK_VALUES // boxes.size)
    chunks = (inputs[start : start + step] for start in range(0, max(1, len(inputs)), step))
    return np.hstack([((x >= boxes[:, :1]) & (x <= boxes[:, 1:])).all(axis=2) for x in chunks])


class ExclusionZones:
    """A rank's zones for one domain. They outlast its models. Not thread-safe.

    `boxes` is `[zones, 2, inputs]`, the lowest and highest raw inputs of each zone, or None. It is
    replaced whole, so any thread may read it. `columns` are always a model's input transforms.
    """

    def __init__(self) -> None:
        self.boxes: Array | None = None
        self._zones: list[_Zone] = []
        self._fund, self._rows_per_call = _FIRST_FUND, 1
        self._sample, self._sampled = np.empty((0, 0)), 0

    def note_audits(self, inputs: Array, accepted: int, rate: float) -> None:
        """Take the inputs of audits that were drawn at `rate` from so many `accepted` rows."""
        if not self._sampled:
            self._sample = np.empty((_SAMPLE_ROWS, inputs.shape[1]))
        start = self._sampled % _SAMPLE_ROWS
        kept = inputs[:: len(inputs) // _SAMPLE_ROWS + 1][: _SAMPLE_ROWS - start]
        self._sample[start : start + len(kept)] = kept
        self._sampled += len(kept)
        self._rows_per_call = accepted
        self._fund = min(self._fund + _FUND_SHARE * len(inputs) / rate, 2 * _MOST_GRANTED)

    def adopt(self, columns: Array, counterexamples: Array) -> None:
        """Open zones at a model's own counterexamples, as far as the fund allows."""
        inputs, errors = counterexamples[:, :-1], counterexamples[:, -1]
        free = np.ones(len(errors), bool)
        if self.boxes is not None:
            free &= ~_inside(self.boxes, inputs).any(axis=0)
        while free.any() and self._fund >= _LEAST_GRANT and len(self._zones) < MAX_ZONES:
            share = max(_LEAST_GRANT, self._fund / (1 + np.count_nonzero(free)))
            self._open(columns, inputs, errors, free, 0, share)
        self._close_exhausted()

    def update(self, columns: Array, inputs: Array, errors: Array, excluded: Array) -> Array:
        """Learn from rows that the gate accepted, of which the `excluded` were in zones.

        `errors` are each row's largest, in tolerances. Returns the mask of the rows that lie in
        established zones.
        """
        free, explained = np.ones(len(errors), bool), np.zeros(len(errors), bool)
        hit = () if self.boxes is None else map(np.any, _inside(self.boxes, inputs))
        changed = []
        for zone in itertools.compress(self._zones, hit):
            changed.append((zone, zone.absorb(inputs, errors, free)))
            free &= ~changed[-1][1]
        free &= ~excluded  # another thread may have closed their zone
        for _ in range(_NEW_PER_CALL):
            if not (errors[free] > 1).any():
                break
            taken = self._open(columns, inputs, errors, free, _AUDIT_CREDIT, self._fund / 2)
            changed.append((self._zones[-1], taken))
        for zone, taken in changed:
            if zone.credit > 0 and zone.count >= _ESTABLISHED:
                explained |= taken
        self._close_exhausted()
        return explained

    def _open(
        self, columns: Array, inputs: Array, errors: Array, free: Array, least: int, most: float
    ) -> Array:
        """Open a zone at the worst `free` row, with the `least` credit and a grant of at `most`.

        Returns the mask of the rows that it takes, which are no longer free.
        """
        row = np.where(free, errors, 0).argmax()
        grant = min(_CREDIT_PER_TOLERANCE * float(errors[row]), max(0.0, most))
        self._fund -= grant
        point, credit = warp(columns, inputs[[row]])[0], least + grant
        radius = self._radius(columns, point, credit) * columns["scale"]
        self._zones.append(_Zone(columns, point, point, radius, credit))
        free[row] = False
        taken = self._zones[-1].absorb(inputs, errors, free)
        free &= ~taken
        taken[row] = True
        return taken

    def _radius(self, columns: Array, point: Array, credit: float) -> float:
        """That of a cube which one call does not fill with more rows than half the `credit`."""
        sample = self._sample[: self._sampled]
        if len(sample) < _LEAST_SAMPLE:
            return _DEFAULT_RADIUS
        distances = (np.abs(warp(columns, sample) - point) / columns["scale"]).max(axis=1)
        distances = np.sort(distances[distances > 0])
        wanted = len(sample) * min(_FIRST_SHARE, credit / (2 * self._rows_per_call))
        nearest = max(1, round(wanted))
        if len(distances) < nearest:
            return _DEFAULT_RADIUS
        radius = distances[nearest - 1] * (wanted / nearest) ** (1 / len(point))
        return min(float(radius), _MAX_RADIUS)

    def _close_exhausted(self) -> None:
        self._fund += sum(min(0.0, zone.credit) for zone in self._zones)
        live = (zone for zone in self._zones if zone.credit > 0)
        self._zones = sorted(live, key=lambda zone: (-zone.count, -zone.credit))[:MAX_ZONES]
        self.boxes = np.array([zone.box for zone in self._zones]) if self._zones else None
