"""Describes what a wrapped function returns, so that a prediction can be returned the same way."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ams.arrays import Array, Values, dtype_name
from ams.data.schema import Field
from ams.errors import InputError
from ams.executor.array_adapter import ArrayAdapter, Maker, adapt_array, has_dlpack
from ams.executor.array_ops import HOST, ArrayOps
from ams.executor.metadata import PLAIN_ARRAYS, WithUnit

_NUMBERS = (int, float, np.number, np.bool_)


class NotRebuildable(Exception):
    """A result holds something that a prediction does not give, such as a mask or labels."""


@dataclass(frozen=True)
class _AsList:
    """Makes a list with a `row_type` for each row, as a list comprehension gives it."""

    row_type: type | None  # None for a number
    ndim: int

    def __call__(self, values: Array) -> Any:
        if values.ndim > self.ndim:  # a grid, of which the function only sees flat rows
            return values
        rows = values.tolist()
        return list(map(constructor(self.row_type), rows)) if self.row_type else rows


@dataclass(frozen=True)
class OutputSpec:
    """The structure, shapes and dtypes of a wrapped function's result.

    Attributes:
        container: None for one array, else the type of the tuple, named tuple or list of arrays.
        fields: The name, trailing shape and dtype of each array.
        makers: For each array, what converts it to the type returned. Empty if all are NumPy's.
    """

    container: Any
    fields: tuple[Field, ...]
    makers: tuple[Maker | None, ...] = ()

    @classmethod
    def of(cls, result: Any, rows: int, ops: ArrayOps) -> tuple["OutputSpec", list[Values]]:
        """The spec of a function's result for `rows` rows, and its arrays.

        Raises `NotRebuildable`, or `InputError` if the result is not a real value for each row.
        """
        container, items = unpack(result)
        arrays, fields, makers = [], [], []
        for name, item in zip(result_names(container, len(items)), items, strict=True):
            adapter, mark = _adapted(name, item)
            if adapter.ops is not ops:
                raise NotRebuildable(f"{name} is on {adapter.ops}, but the inputs are on {ops}")
            shape = tuple(adapter.values.shape)
            if shape[:1] != (rows,):
                raise InputError(
                    f"{name} has shape {shape}, but must have {rows} rows, as the inputs do"
                )
            arrays.append(adapter.values)
            makers.append(adapter.make)
            # The mark keeps a later run from taking this for a NumPy array.
            fields.append(Field(name + mark, shape[1:], dtype_name(adapter.values)))
        return cls(container, tuple(fields), tuple(makers) if any(makers) else ()), arrays

    @classmethod
    def from_fields(cls, fields: tuple[Field, ...]) -> "OutputSpec | None":
        """The spec that gave these stored fields, where their names tell it."""
        names = [field.name for field in fields]
        for container in (None, tuple):
            if names == result_names(container, len(fields)):
                return cls(container, fields)
        return None

    @property
    def units(self) -> dict[int, str]:
        """The unit of each array that has one, by its position."""
        return {i: str(x.unit) for i, x in enumerate(self.makers) if isinstance(x, WithUnit)}

    def widened(self, other: "OutputSpec | None") -> "OutputSpec":
        """This spec with dtypes that also hold those of `other`, if only they differ.

        A list comprehension can give integers for some rows and floats for others.
        """
        if other is None or [f.shape for f in other.fields] != [f.shape for f in self.fields]:
            return self
        fields = (
            replace(ours, dtype=np.result_type(ours.dtype, theirs.dtype).name)
            for ours, theirs in zip(self.fields, other.fields, strict=True)
        )
        return replace(self, fields=tuple(fields))

    def allocate(self, grid: tuple[int, ...], ops: ArrayOps) -> list[Values]:
        return [ops.empty((*grid, *field.shape), field.dtype) for field in self.fields]

    def wrap(self, arrays: list[Values]) -> Any:
        if self.makers:
            arrays = [make(x) if make else x for make, x in zip(self.makers, arrays, strict=True)]
        return arrays[0] if self.container is None else constructor(self.container)(arrays)


def on_grid(result: Any, grid: tuple[int, ...]) -> Any:
    """A result for flat rows, reshaped by its own library. Labelled arrays cannot be, and stay."""
    container, items = unpack(result)
    items = [x.reshape(*grid, *x.shape[1:]) if hasattr(x, "reshape") else x for x in items]
    return items[0] if container is None else constructor(container)(items)


def result_columns(result: Any, grid: tuple[int, ...]) -> Array:
    """A result's values in float64, as `[*grid, columns]`."""
    items = result.values() if isinstance(result, dict) else unpack(result)[1]
    arrays = [np.asarray(getattr(item, "magnitude", item), float) for item in items]
    widths = [math.prod(x.shape[len(grid) :]) if 0 in grid else -1 for x in arrays]
    return np.concatenate(
        [x.reshape(*grid, n) for x, n in zip(arrays, widths, strict=True)], axis=-1
    )


def constructor(container: Any) -> Callable[[list[Any]], Any]:
    """What makes a list, a tuple or a named tuple from its items."""
    make: Callable[[list[Any]], Any] = getattr(container, "_make", container)
    return make


def unpack(result: Any) -> tuple[Any, Any]:
    """The container's type, or None for a single array, and the arrays."""
    several = isinstance(result, tuple) or (isinstance(result, list) and _of_arrays(result))
    return (type(result), result) if several else (None, [result])


def _is_array(item: Any) -> bool:
    return hasattr(type(item), "__array__") or has_dlpack(item)


def _of_arrays(items: list[Any]) -> bool:
    """As against a list with a number for each row, which in torch is a tensor too."""
    return all(_is_array(item) and getattr(item, "ndim", 1) for item in items)


def _adapted(name: str, item: Any) -> tuple[ArrayAdapter, str]:
    """The values of one array of a result and the way back; and a mark for its field's name."""
    mark = ""
    if type(item) in PLAIN_ARRAYS:
        adapter = ArrayAdapter(item, item)
    elif quantity := WithUnit.of(item):
        adapter, mark = ArrayAdapter(item, quantity[0], HOST, quantity[1]), f" [{quantity[1].unit}]"
    elif has_dlpack(item):
        adapter, mark = _adapted_tensor(name, item), " (tensor)"
    elif isinstance(item, list | tuple):
        adapter, mark = _adapted_list(name, item), " (list)"
    elif (_is_array(item) or hasattr(item, "shape")) and not isinstance(item, np.generic):
        raise _not_rebuildable(name, item)
    else:
        adapter = ArrayAdapter(item, np.asarray(item))
    if adapter.ops is HOST and adapter.values.dtype.kind not in "fiub":
        kind = getattr(item, "dtype", type(item).__name__)
        raise InputError(
            f"{name} must be an array of real numbers, but got {kind}; "
            "return several arrays as a tuple"
        )
    return adapter, mark


def _adapted_tensor(name: str, item: Any) -> ArrayAdapter:
    try:
        adapter = adapt_array(item)
    except InputError as error:
        raise NotRebuildable(f"{name} {error}") from None
    torch = sys.modules.get("torch")
    subclass = torch and isinstance(item, torch.Tensor) and type(item) is not torch.Tensor
    if subclass or not adapter.make:
        raise _not_rebuildable(name, item)
    return adapter


def _adapted_list(name: str, item: Any) -> ArrayAdapter:
    """A list with a number for each row, or with a list or a tuple of numbers."""
    row_type = type(item[0]) if item and isinstance(item[0], list | tuple) else None
    if type(item) is not list or not _only_numbers(item):
        raise _not_rebuildable(name, item)
    try:
        values = np.asarray(item)
    except ValueError:  # the rows differ in length
        values = np.empty((), object)
    return ArrayAdapter(item, values, HOST, _AsList(row_type, values.ndim))


def _only_numbers(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return all(map(_only_numbers, item))
    return isinstance(item, _NUMBERS)


def _not_rebuildable(name: str, item: Any) -> NotRebuildable:
    return NotRebuildable(f"{name} is a {type(item).__name__}, which a prediction cannot rebuild")


def result_names(container: Any, count: int) -> list[str]:
    """The names of the fields that a result's arrays become."""
    if container is None:
        return ["result"]
    if hasattr(container, "_fields"):
        return [f"result.{name}" for name in container._fields]
    return [f"{'result' if container is tuple else 'item'}[{i}]" for i in range(count)]
