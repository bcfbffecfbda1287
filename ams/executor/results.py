"""The form of what a wrapped function returns, so that a model can return the same."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.domain.schema import Field
from ams.errors import InputError


@dataclass(frozen=True)
class Form:
    """One array if `container` is None, else a tuple, named tuple or list of arrays."""

    container: Any
    fields: tuple[Field, ...]

    @classmethod
    def of(cls, result: Any, rows: int) -> tuple["Form", list[Array]]:
        """The form of a function's result for `rows` rows, and its arrays."""
        several = isinstance(result, tuple) or (
            isinstance(result, list) and all(isinstance(item, np.ndarray) for item in result)
        )
        items = result if several else [result]
        arrays, fields = [], []
        for name, item in zip(
            _names(type(result) if several else None, len(items)), items, strict=True
        ):
            try:
                array = np.asarray(item)
            except ValueError:
                array = np.empty((), object)
            if array.dtype.kind not in "fiub":
                kind = array.dtype if isinstance(item, np.ndarray) else type(item).__name__
                raise InputError(f"{name} must be an array of real numbers, but got {kind}")
            if array.shape[:1] != (rows,):
                raise InputError(
                    f"{name} has shape {array.shape}, but must have {rows} rows, as the inputs do"
                )
            arrays.append(array)
            fields.append(Field(name, array.shape[1:], array.dtype.name))
        return cls(type(result) if several else None, tuple(fields)), arrays

    @classmethod
    def from_fields(cls, fields: tuple[Field, ...]) -> "Form | None":
        """The form that gave these stored fields, where their names tell it."""
        names = [field.name for field in fields]
        for container in (None, tuple):
            if names == _names(container, len(fields)):
                return cls(container, fields)
        return None

    def widened(self, other: "Form | None") -> "Form":
        """This form with dtypes that also hold those of `other`, if only they differ.

        A list comprehension can give integers for some rows and floats for others.
        """
        if other is None or [f.shape for f in other.fields] != [f.shape for f in self.fields]:
            return self
        fields = (
            replace(ours, dtype=np.result_type(ours.dtype, theirs.dtype).name)
            for ours, theirs in zip(self.fields, other.fields, strict=True)
        )
        return Form(self.container, tuple(fields))

    def allocate(self, grid: tuple[int, ...]) -> list[Array]:
        return [np.empty((*grid, *field.shape), field.dtype) for field in self.fields]

    def wrap(self, arrays: list[Array]) -> Any:
        if self.container is None:
            return arrays[0]
        return getattr(self.container, "_make", self.container)(arrays)


def _names(container: Any, count: int) -> list[str]:
    if container is None:
        return ["result"]
    if hasattr(container, "_fields"):
        return [f"result.{name}" for name in container._fields]
    return [f"{'result' if container is tuple else 'item'}[{i}]" for i in range(count)]
