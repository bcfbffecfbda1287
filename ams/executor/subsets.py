"""Calls the physics on a packed subset of the rows, which its author may never have tried.

CoolProp drops the row axis for one row, and raises if every row fails. `jax.jit` compiles for each
number of rows. Both are mended by padding the subset with other rows of the caller's. If that
fails too, the executor calls the physics on the caller's whole arrays.
"""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from ams.arrays import Values
from ams.executor.array_adapter import adapt_array
from ams.executor.callback import Physics, check_callback
from ams.executor.layout import LayoutTransform, TensorBundle
from ams.executor.tracing import compile_seconds

log = logging.getLogger(__name__)

_SPARE_ROWS = 8  # enough that one is likely to be valid, and that no axis has a vector's length
_SMALLEST_BUCKET = 32
_MAX_FAILURES = 3  # in a row; one may be bad luck


class SubsetFailed(Exception):
    """The physics raised on a subset. Its error is the cause, and no field has changed."""


def padded_rows(rows: int, total: int, *, spare: bool, buckets: bool) -> int:
    """The number of rows to give the physics for a subset of `rows` out of `total`.

    Padding stays below `total`. Physics that reads an array of its own with a value for each row
    then raises; at `total` it would pair those values with the wrong rows.
    """
    wanted = rows + spare * _SPARE_ROWS
    if buckets:
        wanted = max(_SMALLEST_BUCKET, 1 << (wanted - 1).bit_length())
    return max(rows, min(wanted, total - 1))


class SubsetGuard:
    """What one routine has shown about subsets. With `needs_whole`, no model is used."""

    def __init__(self, domain: str) -> None:
        self._domain = domain
        self._spare = self._buckets = self._warned = self.needs_whole = False
        self._failures = 0

    def around(self, physics: Physics, whole: TensorBundle) -> Physics:
        """The physics, guarded for a call whose flat fields are `whole`."""
        return partial(self.compute, physics, (whole.ins, whole.inouts, whole.outs))

    def compute(
        self,
        physics: Physics,
        whole: tuple[Sequence[Values], Sequence[Values], Sequence[Values]],
        ins: list[Values],
        inouts: list[Values],
        outs: list[Values],
    ) -> object:
        """Run the physics on the packed rows `ins`, `inouts` and `outs`, taken from `whole`."""
        first = (ins or inouts)[0]
        rows = len(first if type(first) is np.ndarray else adapt_array(first).values)
        total = len((whole[0] or whole[1])[0])
        if rows == total:
            return physics(ins, inouts, outs)
        padded = self._spare or self._buckets
        # A second attempt needs the old values of the inouts.
        backup = Backup(inouts) if inouts and not padded else None
        compiled, result = compile_seconds(), None
        try:
            if padded:
                self._pad(physics, whole, [*ins, *inouts, *outs], spare=self._spare)
            else:
                result = physics(ins, inouts, outs)
        except Exception as error:
            if backup:
                backup.restore()
            if self._spare or rows >= total - 1:
                raise SubsetFailed from error
            try:
                self._pad(physics, whole, [*ins, *inouts, *outs], spare=True)
            except Exception:
                raise SubsetFailed from error
            self._spare = True
        self._buckets |= compile_seconds() != compiled
        self._failures = 0
        return result

    def worked_whole(self) -> None:
        """Note that the physics has computed a whole call after it failed on a subset of it.

        Its audits fail with its subsets, so a model must not go on answering for such physics.
        """
        self._failures += 1
        if self._failures >= _MAX_FAILURES:
            self.give_up("it fails on a subset of the rows (it must treat each row on its own)")

    def give_up(self, reason: str) -> None:
        """From now on, the physics gets every call whole."""
        self.needs_whole = True
        self.warn(reason)

    def warn(self, reason: str) -> None:
        """Say why the model is bypassed, once for each routine."""
        if not self._warned:
            self._warned = True
            log.warning("%s: the physics answers, since %s", self._domain, reason)

    def _pad(
        self,
        physics: Physics,
        whole: tuple[Sequence[Values], ...],
        packed: list[Values],
        *,
        spare: bool,
    ) -> None:
        """Run the physics on a copy of the subset, followed by evenly spaced rows of `whole`."""
        sources = TensorBundle(*map(list, whole))
        subset = LayoutTransform(sources.like(packed), 1)
        rows, total, ops = subset.rows, len(sources.inputs[0]), subset.ops
        size = padded_rows(rows, total, spare=spare, buckets=self._buckets)
        filler = ops.take(np.linspace(0, total - 1, size - rows).astype(np.intp))
        padded = sources.like(
            [
                ops.concatenate(field, source[filler])
                for field, source in zip(subset.fields.all, sources.all, strict=True)
            ]
        )
        call_physics(physics, subset, padded)
        subset.write_back([field[:rows] for field in padded.outputs])


def call_physics(physics: Physics, layout: LayoutTransform, fields: TensorBundle) -> None:
    """Call the physics on `fields`, as the kinds of array that `layout` was given."""
    seen = layout.to_user(fields) if layout.adapters else fields
    inouts, outs = seen.inouts[:], seen.outs[:]
    result = physics(seen.ins[:], inouts, outs)
    layout.ops.finish()
    check_callback(result, layout.ops, fields.outputs, seen.inouts + seen.outs, inouts, outs)


class Backup:
    """The values of some fields, from before physics that may raise."""

    def __init__(self, fields: list[Values]) -> None:
        self._saved = [(x, x.ops.snapshot(x.values)) for x in map(adapt_array, fields)]
        self._ops = self._saved[0][0].ops
        self._ops.finish()

    def restore(self) -> None:
        self._ops.finish()
        for field, snapshot in self._saved:
            self._ops.undo(field.values, snapshot)
