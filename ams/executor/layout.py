"""Checks the caller's arrays, and views them as `[rows, ...]` arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ams.arrays import Values, dtype_name
from ams.data.schema import Field, Schema
from ams.errors import InputError
from ams.executor.array_adapter import ArrayAdapter, adapt_array
from ams.executor.array_ops import HOST


@dataclass(slots=True)
class TensorBundle:
    """The fields of a call, as the physics takes them."""

    ins: list[Values]
    inouts: list[Values]
    outs: list[Values]

    @property
    def inputs(self) -> list[Values]:
        """The fields that the model reads."""
        return self.ins + self.inouts

    @property
    def outputs(self) -> list[Values]:
        """The fields that the model writes."""
        return self.outs + self.inouts

    @property
    def all(self) -> list[Values]:
        """Every field, in the order of the physics' arguments."""
        return self.ins + self.inouts + self.outs

    def like(self, fields: list[Values]) -> "TensorBundle":
        """Other arrays, in the order of `all`, divided as these are."""
        a, b = len(self.ins), len(self.inputs)
        return TensorBundle(fields[:a], fields[a:b], fields[b:])


def check_row_dims(row_dims: object, least: int = 1) -> int:
    """Return `row_dims` if it is a number of axes."""
    if not (isinstance(row_dims, int | np.integer) and row_dims >= least):
        raise InputError(
            f"row_dims must be a whole number of at least {least}, but got {row_dims!r}"
        )
    return int(row_dims)


class LayoutTransform:
    """Maps the fields of one call to `[N, ...]` arrays, and results back.

    `names` follow `TensorBundle.all`; without them, fields are named by their position.
    `adapters` follow it too, and are empty if the caller's arrays are all NumPy's.
    """

    __slots__ = (
        "_names",
        "_row_dims",
        "_shapes",
        "adapters",
        "fields",
        "given",
        "grid",
        "ops",
        "rows",
    )

    def __init__(
        self, given: TensorBundle, row_dims: int, names: Sequence[str] | None = None
    ) -> None:
        self.given, self._row_dims, self._names = given, row_dims, names
        if not (given.ins or given.inouts):
            raise InputError("there must be at least one field in ins or inouts, but none came")
        self._shapes: list[tuple[int, ...]] = []
        self.ops = HOST
        self.adapters: Sequence[ArrayAdapter] = ()
        arrays = given.all
        for array in arrays:
            if not isinstance(array, np.ndarray):
                arrays = self._adapt(arrays)
                self.given = given = given.like(arrays)
                break
        self.grid = self._check(arrays)
        self.rows = math.prod(self.grid)
        self.fields = given
        if row_dims > 1:
            self.fields = TensorBundle(
                *(
                    [array.reshape(self.rows, *array.shape[row_dims:]) for array in arrays]
                    for arrays in (given.ins, given.inouts, given.outs)
                )
            )

    def name(self, index: int) -> str:
        """The name of a field of `TensorBundle.all`."""
        if self._names:
            return self._names[index]
        for kind, fields in (("ins", self.given.ins), ("inouts", self.given.inouts)):
            if index < len(fields):
                return f"{kind}[{index}]"
            index -= len(fields)
        return f"outs[{index}]"

    def _adapt(self, arrays: list[Values]) -> list[Values]:
        adapters: list[ArrayAdapter] = []
        for index, array in enumerate(arrays):
            try:
                adapters.append(adapt_array(array))
                if (ops := adapters[-1].ops) is not adapters[0].ops:
                    raise InputError(f"is on {ops}, but {self.name(0)} is on {adapters[0].ops}")
            except InputError as error:
                raise InputError(f"{self.name(index)} {error}") from None
        self.adapters, self.ops = adapters, ops
        return [adapter.values for adapter in adapters]

    def _check(self, arrays: list[Values]) -> tuple[int, ...]:
        row_dims, first_written, host = self._row_dims, len(self.given.ins), self.ops is HOST
        grid: tuple[int, ...] = arrays[0].shape[:row_dims]
        shapes, adapters = self._shapes, self.adapters
        for index, array in enumerate(arrays):
            shape = array.shape
            if host and array.dtype.char not in "dfbBhHiIlLqQ?":
                problem = f"must hold float32, float64, integers or booleans, not {array.dtype}"
            elif len(shape) < row_dims:
                problem = f"has shape {tuple(shape)}, but needs at least {row_dims} row axes"
            elif shape[:row_dims] != grid:
                came, wanted = ("x".join(map(str, s)) for s in (shape[:row_dims], grid))
                problem = f"has {came} rows, but {self.name(0)} has {wanted}"
                problem += self._row_hint(index, shape, arrays[0].shape)
            elif index >= first_written and (
                (host and not array.flags.writeable) or (adapters and adapters[index].read_only)
            ):
                problem = "is read-only, but an output must be writeable"
            else:
                shapes.append(shape[row_dims:])
                continue
            raise InputError(f"{self.name(index)} {problem}")
        return grid

    def _row_hint(self, index: int, shape: tuple[int, ...], first: tuple[int, ...]) -> str:
        """The likely way out, for a field whose rows are not those of the first."""
        axes = self._row_dims
        for suspect, ours, theirs in ((index, shape, first), (0, first, shape)):
            if len(ours) > axes and theirs[:axes] == ours[-axes:]:
                return (
                    f"; the rows must be on the first axis, so transpose {self.name(suspect)}"
                    + (" or pass rows_last=True" if self._names else "")
                )
        return "; pass constants that are not rows as a tuple" if self._names else ""

    def signature(self) -> object:
        """Equal for two calls if their schemas have the same shapes."""
        return len(self.given.ins), len(self.given.inouts), self._shapes

    def schema(self, context: str) -> Schema:
        """The fields' names, shapes and dtypes. `context` is the digest of other arguments."""
        described = [
            Field(self.name(index), tuple(array.shape[1:]), dtype_name(array))
            for index, array in enumerate(self.fields.all)
        ]
        a, b = len(self.fields.ins), len(self.fields.inputs)
        return Schema(tuple(described[:a]), tuple(described[a:b]), tuple(described[b:]), context)

    def to_user(self, fields: TensorBundle) -> TensorBundle:
        """Rows of the fields, each as the kind of array that the caller gave.

        They are ready for the user's code on any stream: the work that packs them is finished.
        """
        self.ops.finish()
        return fields.like(list(map(ArrayAdapter.to_user, self.adapters, fields.all)))

    def write_back(self, results: list[Values]) -> None:
        """Copy `[N, ...]` results into the caller's outputs, where they are not already."""
        for target, result in zip(self.given.outputs, results, strict=True):
            if self._row_dims == 1:
                if result is not target:
                    target[...] = result
            elif not self.ops.overlap(target, result):
                target[...] = result.reshape(target.shape)
        if self.adapters:
            self.ops.finish()
