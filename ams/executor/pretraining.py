"""`pretrain`: teaches a wrapped function's surrogate over stated ranges, before any simulation.

It makes ordinary calls on space-filling samples. Until there is a model, the physics computes them
all. Afterwards it computes only the rows that the model is unsure of, and the audits.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ams.arrays import Array, column_spans
from ams.data.schema import Field, Schema
from ams.errors import InputError
from ams.executor import sessions
from ams.executor.arguments import Arguments
from ams.executor.array_ops import HOST
from ams.executor.cell_result import CellResult
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.output_spec import OutputSpec, result_columns
from ams.executor.wrapped import WrappedFunction
from ams.settings import Mode, Settings
from ams.status_line import StatusLine

_TRIAL_ROWS = 64
_WIDE_RANGE = 1e3  # of a positive input; half its rows are then spread evenly in the log
# A batch gives the physics about this much time, within these numbers of rows.
_BATCH_SECONDS, _FEWEST_PHYSICS_ROWS, _MOST_PHYSICS_ROWS, _MOST_ROWS = 0.3, 16, 2000, 50_000
# The share that ends it at once, and the one from which it is less patient.
_FULL_SHARE, _GOOD_SHARE = 0.998, 0.99
_ROWS_TO_JUDGE = 1000
# It ends when the misses have not fallen to this share for a while: for as long as it took to get
# there, and for at least these many seconds below the good share and above it.
_PROGRESS, _PATIENCE_SECONDS = 0.8, (30.0, 5.0)
_BAR = 20


@dataclass(frozen=True)
class Pretraining:
    """What `pretrain` has reached.

    Attributes:
        share: Of fresh rows from the ranges on which the physics works, the part that the model
            answers.
        physics_rows: How many rows the physics has been given.
        failed_rows: On how many of those it raised, or gave no finite result.
        seconds: How long it took.
        timed_out: Whether the time limit ended it.
    """

    share: float
    physics_rows: int
    failed_rows: int
    seconds: float
    timed_out: bool

    def __str__(self) -> str:
        failed = f", on {self.failed_rows:,} of which it failed" * bool(self.failed_rows)
        limit = " (the time limit)" * self.timed_out
        return (
            f"the model answers {self.share:.1%} of these ranges, after {self.seconds:.0f} s"
            f"{limit} and {self.physics_rows:,} rows of physics{failed}"
        )


class _Sampler:
    """Draws arguments from the ranges, as a Latin hypercube. Other arguments stay as given."""

    def __init__(self, wrapped: WrappedFunction, args: Any, kwargs: Any) -> None:
        self._wrapped, self._args, self._kwargs = wrapped, args, kwargs
        self._random = np.random.default_rng()

    def draw(self, rows: int) -> Arguments:
        args = [self._values(f"argument {i + 1}", x, rows) for i, x in enumerate(self._args)]
        kwargs = {key: self._values(key, x, rows) for key, x in self._kwargs.items()}
        try:
            arguments = Arguments(self._wrapped.signature, args, kwargs)
        except TypeError as error:
            raise InputError(
                f"pretrain takes a range or a value for each argument: {error}"
            ) from None
        if not arguments.arrays:
            raise InputError("pretrain needs a range, such as density=(1, 900)")
        return arguments

    def _values(self, name: str, given: Any, rows: int) -> Any:
        if isinstance(given, np.ndarray) and given.ndim:
            given = (given, given)  # a vector that stays as it is
        if not (isinstance(given, tuple | list) and len(given) == 2):
            return given
        try:
            low, high = np.broadcast_arrays(*(np.asarray(end, float) for end in given))
        except (TypeError, ValueError):
            low = high = np.array(math.nan)
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise InputError(f"{name} must be a finite range (low, high), but is {given!r:.80}")
        strata = self._random.random((rows, *low.shape)).argsort(axis=0)
        shares = (strata + self._random.random(strata.shape)) / rows
        values = low + shares * (high - low)
        if (wide := (low > 0) & (high > _WIDE_RANGE * low)).any():
            ratio = np.divide(high, low, out=np.ones(low.shape), where=wide)
            values[::2] = np.where(wide, low * ratio**shares, values)[::2]
        return values


class _Physics:
    """Computes sampled rows, and gives NaN for those on which the function raises.

    The model then learns to refuse such rows, and never trains on them.
    """

    def __init__(self, wrapped: WrappedFunction, trial: Arguments, *, cells: bool) -> None:
        """Trial calls show what the function returns, and whether it takes arrays of rows."""
        self._function, self.failed = wrapped.function, 0
        errors: list[Exception] = []
        for row in range(_TRIAL_ROWS):
            for self._by_cell in (True,) if cells else (False, True):
                try:
                    result = self._call(trial, [x[[row] * 3] for x in trial.given])
                    spec = (
                        CellResult.of(result) if self._by_cell else OutputSpec.of(result, 3, HOST)
                    )
                except Exception as error:
                    errors.append(error)
                else:
                    self.fields: tuple[Field, ...] = spec[0].fields
                    return
        raise InputError(
            f"the function failed on all of {_TRIAL_ROWS} rows from these ranges: {errors[0]!r}"
        ) from errors[0]

    def _call(self, arguments: Arguments, arrays: list[Array]) -> Any:
        cell = (
            [x[0].copy() if x.ndim > 1 else float(x[0]) for x in arrays]
            if self._by_cell
            else arrays
        )
        return arguments.call(self._function, cell)

    def _fill(self, arguments: Arguments, arrays: list[Array], results: Array) -> None:
        rows = len(results)
        if rows == 1 or not self._by_cell:
            try:
                result = self._call(arguments, [x.copy() for x in arrays])
                results[:] = result_columns(result, () if self._by_cell else (rows,))
                return
            except Exception:
                results[:] = math.nan
        for half in (slice(rows // 2), slice(rows // 2, rows)) if rows > 1 else ():
            self._fill(arguments, [x[half] for x in arrays], results[half])

    def for_batch(self, arguments: Arguments) -> Callable[..., None]:
        def physics(ins: list[Array], _: list[Array], outs: list[Array]) -> None:
            results = np.empty((len(ins[0]), sum(field.width for field in self.fields)))
            self._fill(arguments, arguments.arrays_among(ins), results)
            self.failed += int(np.count_nonzero(~np.isfinite(results).all(axis=1)))
            for out, span in column_spans(outs):
                out[...] = results[:, span].reshape(out.shape)

        return physics


def pretrain(
    wrapped: WrappedFunction, args: Any, kwargs: Any, time_limit: float, *, cells: bool
) -> Pretraining:
    """Feed the run with rows from the ranges, until a model serves them or has stopped gaining."""
    began, domain = time.monotonic(), wrapped.config.domain
    try:
        if not wrapped.config.tolerance:
            raise InputError("pretrain needs a tolerance; give the routine an rtol")
        if not (isinstance(time_limit, int | float) and time_limit > 0):
            raise InputError(f"time_limit must be a number of seconds, but is {time_limit!r}")
        sampler = _Sampler(wrapped, args, kwargs)
        trial = sampler.draw(_TRIAL_ROWS)
        if not wrapped.admits(trial, ()):
            raise InputError("the arguments that are no inputs must be those of the first call")
        physics = _Physics(wrapped, trial, cells=cells)
    except InputError as error:
        raise InputError(f"{domain}: {error}") from error.__cause__
    mode = Settings.from_environment().mode
    if mode is Mode.OFF:
        return Pretraining(0.0, 0, 0, 0.0, False)
    if mode is Mode.LEARN:
        sessions.ensure_running()

    def make_call(rows: int) -> None:
        arguments = sampler.draw(rows)
        outs = [np.empty((rows, *field.shape)) for field in physics.fields]
        names = arguments.names + [field.name for field in physics.fields]
        layout = LayoutTransform(TensorBundle(arguments.fields(1), [], outs), 1, names)
        schema = Schema(layout.schema("").ins, (), physics.fields, wrapped.digest)
        runner = wrapped.runner_for(schema)
        runner.bind(schema)
        runner.run(physics.for_batch(arguments), layout, wrapped.digest)

    with StatusLine() as line:
        result = _feed(
            wrapped, make_call, physics, began, time_limit, line, learns=mode is Mode.LEARN
        )
        line.finish(f"ams: {wrapped.config.domain}: {result}")
    return result


def _feed(
    wrapped: WrappedFunction,
    make_call: Callable[[int], None],
    physics: _Physics,
    began: float,
    time_limit: float,
    line: StatusLine,
    *,
    learns: bool,
) -> Pretraining:
    rows, computed, least_missed, gained_at = 1, 0, 1.0, 0.0
    recent: list[tuple[int, int]] = []  # the latest batches' usable rows and accepted rows
    while True:
        before, failed_before, batch_began = wrapped.stats(), physics.failed, time.monotonic()
        make_call(rows)
        batch = wrapped.stats().since(before)
        computed += batch.physics_rows
        recent.append(
            (rows - (physics.failed - failed_before), batch.surrogate_rows + batch.audits)
        )
        while sum(usable for usable, _ in recent[1:]) >= _ROWS_TO_JUDGE:
            del recent[0]
        usable, accepted = map(sum, zip(*recent, strict=True))
        share, seconds = min(1.0, accepted / max(1, usable)), time.monotonic() - began
        if 1 - share < _PROGRESS * least_missed:
            least_missed, gained_at = 1 - share, seconds
        patience = max(_PATIENCE_SECONDS[share >= _GOOD_SHARE], gained_at)
        stalled = seconds - gained_at > patience or not learns or batch.too_cheap
        if (
            finished := usable >= _ROWS_TO_JUDGE and (share >= _FULL_SHARE or stalled)
        ) or seconds >= time_limit:
            return Pretraining(share, computed, physics.failed, seconds, not finished)
        bar = ("#" * round(_BAR * share)).ljust(_BAR, "-")
        counts = f"{share:.1%} answered, {computed:,} rows of physics, {seconds:.0f} s"
        line.show(f"ams: {wrapped.config.domain} [{bar}] {counts}")

        row_seconds = max(wrapped.stats().seconds_per_row, 1e-9)
        wanted = min(max(_BATCH_SECONDS / row_seconds, _FEWEST_PHYSICS_ROWS), _MOST_PHYSICS_ROWS)
        wanted = min(wanted, (time_limit - seconds) / row_seconds)
        # The size only grows step by step, since the next model may refuse more.
        rows = max(
            1,
            round(
                min(wanted * rows / max(1, batch.physics_rows), max(wanted, 4 * rows), _MOST_ROWS)
            ),
        )
        time.sleep(max(0, _BATCH_SECONDS - (time.monotonic() - batch_began)) * learns)
