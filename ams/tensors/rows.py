"""Steps that the back ends on torch share."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ams.arrays import Values, column_spans
from ams.data.rows import Reason

_ACCEPTED, _NOT_FINITE = Reason.ACCEPTED.value, Reason.NOT_FINITE.value
_UNCERTAIN = Reason.UNCERTAIN.value


def widest(device: torch.device) -> torch.dtype:
    """The most precise floats that a device has."""
    return torch.float32 if device.type == "mps" else torch.float64


def join(fields: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    """A new `[N, k]` matrix of the fields."""
    columns = [field.reshape(len(field), math.prod(field.shape[1:])) for field in fields]
    return torch.cat([field.to(dtype) for field in columns], dim=1)


def deal(xp: Any, values: Values, outputs: Sequence[Values]) -> Values:
    """Write columns to their fields, and say which rows are finite there. `xp` is their module."""
    finite = None
    for field, span in column_spans(outputs):
        field[...] = values[:, span].reshape(field.shape)
        held = xp.isfinite(field)
        if held.ndim > 1:
            held = held.reshape(len(held), span.stop - span.start).all(1)
        finite = held if finite is None else finite & held
    return finite


def judge(xp: Any, finite: Values, scores: Values, threshold: float) -> Values:
    """The verdict on each row that is not novel."""
    gated = xp.where(scores < float(threshold), _ACCEPTED, _UNCERTAIN)
    return xp.where(finite & xp.isfinite(scores), gated, _NOT_FINITE)
