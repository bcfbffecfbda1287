"""Whether the surrogate and the collecting pay for themselves. The caller brings the timings."""

import functools
import itertools
import random
import time
from collections.abc import Callable

import numpy as np

from ams.domain.schema import Schema
from ams.inference.backend import open_backend
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Activation, Layer, Model, plain_columns

# An executor may lose this share of the physics' time, and these seconds at the start.
LOSS_SHARE, LOSS_SECONDS = 0.015, 0.5
# Nothing is decided before this many calls, or three that have this many rows; nor before AMS
# has taken this much time of its own.
_LEAST_CALLS, _LEAST_ROWS, _LEAST_SECONDS = 30, 1_000_000, 0.03
_CALL_SECONDS = 15e-6  # that a call with a model takes beside the network
_STORING_SECONDS = 2e-7  # for a row, in the link's thread
# Beside physics that takes this long, what looks like a loss is another process on the core.
_DEAR_ROW, _DEAR_CALL = 2e-5, 5e-3
_MEMORY_SECONDS = 0.5  # of the physics, over which its cost is averaged
_LOOK_SECONDS = 0.02  # between looks at physics that is too cheap
# Of the time with a model, the share that a call may take to time the physics.
_FIRST_PROBE_SHARE, _PROBE_SHARE = 0.04, 0.002


class Economy:
    """While `owed` is above 0, calls go straight to the physics, and nothing is collected.

    Each second that a call loses is paid off by so many seconds of such calls that the loss is
    `LOSS_SHARE` of them. Physics that is `cheap`, quicker than any network, gets no other calls.
    """

    def __init__(self, network_seconds: Callable[[], float]) -> None:
        self._network_seconds = functools.cache(network_seconds)
        self.owed = self._floor = -LOSS_SECONDS / LOSS_SHARE
        self.cheap = False
        self.probing = False  # the next call is to go without a model, to time the physics
        self.passed_over = 0  # calls since the last that was not
        self._calls = self._rows = 0
        self._timed = [0.0, 0.0, 0.0]  # calls, rows and seconds of the physics on whole calls
        self._spent = self._unprobed = 0.0
        self._random = random.Random()

    def stood_aside(self, rows: int, seconds: float) -> None:
        self.owed -= seconds
        self.passed_over += 1
        self._time(rows, seconds)
        if not (self.cheap or self.passed_over % _LEAST_CALLS):  # the first calls may have misled
            self.cheap = self._is_cheap()

    def served(
        self, rows: int, seconds: float, computed: int, physics: float, *, with_model: bool
    ) -> None:
        """A call took `seconds`, of which `physics` went to `computed` of its rows."""
        self._calls, self._rows, self.passed_over = self._calls + 1, self._rows + rows, 0
        if not with_model:
            self.probing = False
            self._time(rows, physics)
        spent = seconds - physics + computed * _STORING_SECONDS
        self._spent += spent
        early = self._calls < _LEAST_CALLS and (self._calls < 3 or self._rows < _LEAST_ROWS)
        if early or self._spent < _LEAST_SECONDS:
            return
        calls, timed_rows, timed = self._timed
        if with_model and self._probe_due(rows, seconds, computed, physics):
            self.probing, self._unprobed = True, 0.0
            if not calls:  # for all that is known, the model has saved nothing so far
                self.owed = min(0.0, self.owed + self._spent / LOSS_SHARE)
        elif calls:
            cost, self.cheap = timed / timed_rows, self._is_cheap()
            if cost > _DEAR_ROW and timed > _DEAR_CALL * calls:
                self.owed = self._floor
                return
            saved = with_model * max(0.0, rows * cost - physics) + physics * LOSS_SHARE
            # Unevenly, or a program that alternates between two kinds of call could show just one.
            loss = (spent - saved) * self._random.uniform(0.5, 1.5)
            self.owed = max(self._floor, self.owed + loss / LOSS_SHARE)
            if self.cheap:
                self.owed = _LOOK_SECONDS

    def _is_cheap(self) -> bool:
        calls, rows, seconds = self._timed
        margin = (seconds - _CALL_SECONDS * calls) / rows
        return margin < _DEAR_ROW and margin < self._network_seconds()

    def _probe_due(self, rows: int, seconds: float, computed: int, physics: float) -> bool:
        """A few rows cost more each than many, so only a whole call shows what a model saves."""
        self._unprobed += seconds
        calls, timed_rows, timed = self._timed
        if calls:
            return rows * timed / timed_rows < _PROBE_SHARE * self._unprobed
        affordable = max(10 * seconds, _FIRST_PROBE_SHARE * self._unprobed)
        return rows * physics < computed * affordable

    def _time(self, rows: int, seconds: float) -> None:
        timed = self._timed
        if timed[2] > _MEMORY_SECONDS and timed[0] > _LEAST_CALLS:
            timed[:] = [value / 2 for value in timed]
        timed[0] += 1
        timed[1] += rows
        timed[2] += seconds


def network_seconds(schema: Schema) -> float:
    """What a row costs here in a network like the smallest that the trainer makes."""
    n_in, n_out, rows = schema.n_inputs, schema.n_outputs, 128
    layers = tuple(
        Layer(np.zeros((b, a), np.float32), np.zeros(b, np.float32), Activation.SILU)
        for a, b in itertools.pairwise((n_in, 32, 32, 32, 32, n_out + 1))
    )
    columns = plain_columns(INPUT_COLUMN, n_in), plain_columns(OUTPUT_COLUMN, n_out)
    backend = open_backend(Model(schema, *columns, layers))
    fields = [np.zeros((rows, n_in))], [np.empty((rows, n_out))]
    results, times = (np.empty(rows, np.uint8), np.empty(rows, np.float32)), []
    for _ in range(3):
        began = time.perf_counter()
        backend.predict(*fields, 0.0, *results)
        times.append(time.perf_counter() - began)
    return min(times) / rows
