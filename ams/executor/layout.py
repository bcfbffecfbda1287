"""The caller's arrays: checked, and seen as rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.domain.schema import Field, Schema
from ams.errors import InputError


@dataclass(slots=True)
class TensorBundle:
    """The fields of a call, as the physics takes them."""

    ins: list[Array]
    inouts: list[Array]
    outs: list[Array]

    @property
    def inputs(self) -> list[Array]:
        return self.ins + self.inouts

    @property
    def outputs(self) -> list[Array]:
        return self.outs + self.inouts

    @property
    def all(self) -> list[Array]:
        return self.ins + self.inouts + self.outs

    def like(self, fields: list[Array]) -> "TensorBundle":
        """Other arrays, in the order of `all`, divided as these are."""
        a, b = len(self.ins), len(self.inputs)
        return TensorBundle(fields[:a], fields[a:b], fields[b:])


def check_row_dims(row_dims: object) -> int:
    """Return `row_dims` if it is a number of axes."""
    if not (isinstance(row_dims, int | np.integer) and row_dims >= 1):
        raise InputError(f"row_dims must be a whole number of at least 1, but got {row_dims!r}")
    return int(row_dims)


class LayoutTransform:
    """Maps the fields of one call to `[N, ...]` arrays, and results back.

    `names` follow `TensorBundle.all`; without them, fields are named by their place.
    """

    __slots__ = ("_names", "_row_dims", "fields", "given", "grid", "rows")

    def __init__(
        self, given: TensorBundle, row_dims: int, names: Sequence[str] | None = None
    ) -> None:
        self.given, self._row_dims, self._names = given, row_dims, names
        if not (given.ins or given.inouts):
            raise InputError("there must be at least one field in ins or inouts, but none came")
        self.grid = self._check()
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
        kinds = ("ins", "inouts", "outs")
        return [f"{k}[{i}]" for k in kinds for i in range(len(getattr(self.given, k)))][index]

    def _check(self) -> tuple[int, ...]:
        arrays, row_dims = self.given.all, self._row_dims
        first_written = len(self.given.ins)
        grid = getattr(arrays[0], "shape", ())[:row_dims]
        for index, array in enumerate(arrays):
            if not isinstance(array, np.ndarray):
                problem = f"must be a NumPy array, but is of type {type(array).__name__}"
            elif array.dtype.char not in "dfbBhHiIlLqQ?":
                problem = f"must hold float32, float64, integers or booleans, not {array.dtype}"
            elif array.ndim < row_dims:
                problem = f"has shape {array.shape}, but needs at least {row_dims} row axes"
            elif array.shape[:row_dims] != grid:
                came, wanted = ("x".join(map(str, s)) for s in (array.shape[:row_dims], grid))
                problem = f"has {came} rows, but {self.name(0)} has {wanted}"
            elif index >= first_written and not array.flags.writeable:
                problem = "is read-only, but an output must be writeable"
            else:
                continue
            raise InputError(f"{self.name(index)} {problem}")
        return grid

    def signature(self) -> object:
        """Equal for two calls if their schemas have the same shapes."""
        fields = self.fields
        return len(fields.ins), len(fields.inouts), [array.shape[1:] for array in fields.all]

    def schema(self, context: str) -> Schema:
        described = [
            Field(self.name(index), array.shape[1:], array.dtype.name)
            for index, array in enumerate(self.fields.all)
        ]
        a, b = len(self.fields.ins), len(self.fields.inputs)
        return Schema(tuple(described[:a]), tuple(described[a:b]), tuple(described[b:]), context)

    def write_back(self, results: list[Array]) -> None:
        """Copy `[N, ...]` results into the caller's outputs, where they are not already."""
        for target, result in zip(self.given.outputs, results, strict=True):
            if self._row_dims == 1:
                if result is not target:
                    target[...] = result
            elif not np.may_share_memory(target, result):
                target[...] = result.reshape(target.shape)
