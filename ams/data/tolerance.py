"""The error that a user accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.data.schema import Schema
from ams.errors import InputError
from ams.floats import quiet_floats

Bound = float | Sequence[float] | Array

DEFAULT_RISK = 0.01


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    try:
        values = np.atleast_1d(np.asarray(value))
    except ValueError:
        values = np.array([])
    usable = values.dtype.kind in "fiu" and values.ndim == 1 and values.size
    if not (usable and np.isfinite(values).all() and (values >= 0).all()):
        raise InputError(
            f"{name} must be a finite number of at least 0, or one for each output, "
            f"but got {value!r}"
        )
    return tuple(values.astype(float).tolist())


@dataclass(frozen=True)
class Tolerance:
    """At most `risk` of the answers may miss the physics by more than `atol + rtol * |physics|`."""

    rtol: tuple[float, ...]
    atol: tuple[float, ...]
    risk: float

    @classmethod
    def of(cls, rtol: Bound, atol: Bound, risk: float) -> "Tolerance":
        """Check a tolerance as a user or a file states it."""
        relative, absolute = _numbers("rtol", rtol), _numbers("atol", atol)
        if not (isinstance(risk, Real) and 0 < risk < 1):
            raise InputError(f"risk must be above 0 and below 1, but got {risk!r}")
        comparable = len(relative) == len(absolute) or 1 in (len(relative), len(absolute))
        if comparable and not np.add(relative, absolute).all():
            raise InputError(
                f"rtol or atol must be above zero for every output, but got rtol={rtol!r} and "
                f"atol={atol!r}; for exact answers, set AMS_MODE=off"
            )
        return cls(relative, absolute, float(risk))

    def by_column(self, schema: Schema) -> "Tolerance":
        """The same tolerance with one number for each output column."""
        widths = [field.width for field in schema.outputs]

        def spread(name: str, values: tuple[float, ...]) -> Array:
            if len(values) in (1, schema.n_outputs):
                return np.broadcast_to(values, schema.n_outputs)
            if len(values) == len(widths):
                return np.repeat(values, widths)
            raise InputError(
                f"{name} has {len(values)} values, but there are {len(widths)} outputs with "
                f"{schema.n_outputs} columns; give one number, or one for each"
            )

        return Tolerance.of(spread("rtol", self.rtol), spread("atol", self.atol), self.risk)

    def covers(self, wanted: "Tolerance") -> bool:
        """Whether an answer that keeps this tolerance also keeps `wanted`."""
        return self.strictest(wanted) == self

    def strictest(self, other: "Tolerance") -> "Tolerance":
        """A tolerance that covers both."""
        rtol, atol = np.minimum(self.rtol, other.rtol), np.minimum(self.atol, other.atol)
        return Tolerance(tuple(rtol.tolist()), tuple(atol.tolist()), min(self.risk, other.risk))

    def allowed(self, physics: Array) -> Array:
        """The largest error that is no violation, for each value of `[rows, columns]`."""
        allowed: Array = np.asarray(self.atol) + np.asarray(self.rtol) * np.abs(physics)
        return allowed

    def judge(self, prediction: Array, physics: Array) -> tuple[Array, int]:
        """Each value's error in tolerances, and how many rows violate, as all do with NaN."""
        with quiet_floats():
            error = np.abs(np.subtract(prediction, physics, dtype=np.float64))
            allowed = self.allowed(physics)
            within = ((error <= allowed) & np.isfinite(error)).all(axis=1)
            return np.where(error == 0, 0, error / allowed), int(np.sum(~within))


def tolerance_from_json(data: Any, schema: Schema) -> Tolerance | None:
    """The inverse of `dataclasses.asdict`, checked against the fields."""
    if data is None:
        return None
    return Tolerance.of(data["rtol"], data["atol"], data["risk"]).by_column(schema)
