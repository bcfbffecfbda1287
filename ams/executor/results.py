"""The form of what a wrapped function returns, so that a model can return the same."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ams.arrays import Values, dtype_name
from ams.domain.schema import Field
from ams.errors import InputError
from ams.executor.guises import Guise, Maker, adopt, has_dlpack
from ams.executor.place import HOST, Place


@dataclass(frozen=True)
class Form:
    """One array if `container` is None, else a tuple, named tuple or list of arrays.

    `makers` has an entry for each array, unless all are NumPy's.
    """

    container: Any
    fields: tuple[Field, ...]
    makers: tuple[Maker | None, ...] = ()

    @classmethod
    def of(cls, result: Any, rows: int, place: Place) -> tuple["Form", list[Values]]:
        """The form of a function's result for `rows` rows, and its arrays."""
        several = isinstance(result, tuple) or (isinstance(result, list) and _of_arrays(result))
        container, items = (type(result), result) if several else (None, [result])
        arrays, fields, makers = [], [], []
        for name, item in zip(_names(container, len(items)), items, strict=True):
            try:
                guise = _adopted(item)
                if guise.place is not place:
                    raise InputError(f"is on {guise.place}, but the inputs are on {place}")
                shape = tuple(guise.values.shape)
                if shape[:1] != (rows,):
                    raise InputError(
                        f"has shape {shape}, but must have {rows} rows, as the inputs do"
                    )
            except InputError as error:
                raise InputError(f"{name} {error}") from None
            arrays.append(guise.values)
            makers.append(guise.make)
            # The mark keeps a later run from taking this for a NumPy array.
            name = f"{name} (tensor)" if guise.make else name
            fields.append(Field(name, shape[1:], dtype_name(guise.values)))
        return cls(container, tuple(fields), tuple(makers) if any(makers) else ()), arrays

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
        return replace(self, fields=tuple(fields))

    def allocate(self, grid: tuple[int, ...], place: Place) -> list[Values]:
        return [place.empty((*grid, *field.shape), field.dtype) for field in self.fields]

    def wrap(self, arrays: list[Values]) -> Any:
        if self.makers:
            arrays = [make(x) if make else x for make, x in zip(self.makers, arrays, strict=True)]
        if self.container is None:
            return arrays[0]
        return getattr(self.container, "_make", self.container)(arrays)


def _of_arrays(items: list[Any]) -> bool:
    """As against a list with a number for each row, which in torch is a tensor too."""
    return all(
        isinstance(item, np.ndarray) or (has_dlpack(item) and getattr(item, "ndim", 1))
        for item in items
    )


def _adopted(item: Any) -> Guise:
    if not has_dlpack(item):
        try:
            guise = Guise(item, np.asarray(item))
        except ValueError:
            guise = Guise(item, np.empty((), object))
    else:
        guise = adopt(item)
    if guise.place is HOST and guise.values.dtype.kind not in "fiub":
        kind = getattr(item, "dtype", type(item).__name__)
        raise InputError(
            f"must be an array of real numbers, but got {kind}; return several arrays as a tuple"
        )
    return guise


def _names(container: Any, count: int) -> list[str]:
    if container is None:
        return ["result"]
    if hasattr(container, "_fields"):
        return [f"result.{name}" for name in container._fields]
    return [f"{'result' if container is tuple else 'item'}[{i}]" for i in range(count)]
