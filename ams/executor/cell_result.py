"""Describes what a function of one cell returns, so that a prediction is returned the same way."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ams.data.schema import Field
from ams.executor.output_spec import NotRebuildable, constructor, result_names

_NUMBERS = (float, int, bool)


@dataclass(frozen=True)
class CellResult:
    """The structure of a result: one number or array, or a tuple, list or dict of them.

    Attributes:
        container: None for one item, else the type that holds the items.
        keys: Those of a dict.
        fields: Each item's name, shape and dtype.
        types: Each item's type.
    """

    container: Any
    keys: tuple[Any, ...]
    fields: tuple[Field, ...]
    types: tuple[type, ...]

    @classmethod
    def of(cls, result: Any) -> tuple["CellResult", list[float]]:
        """A result's structure and all its values. Raises `NotRebuildable`."""
        keys: tuple[Any, ...] = ()
        container = type(result) if isinstance(result, tuple | list | dict) else None
        items = result if container else [result]
        if container is dict:
            keys, items = tuple(result), list(result.values())
        elif container and not (container in (tuple, list) or hasattr(container, "_make")):
            raise NotRebuildable(
                f"the result is a {container.__name__}, which a prediction cannot rebuild"
            )
        names = [f"result.{key}" for key in keys] or result_names(container, len(items))
        fields, values = [], []
        for name, item in zip(names, items, strict=True):
            known = type(item) in (*_NUMBERS, np.ndarray) or isinstance(item, np.generic)
            if not known or (array := np.asarray(item)).dtype.kind not in "fiub":
                raise NotRebuildable(
                    f"{name} is a {type(item).__name__}, which a prediction cannot rebuild"
                )
            fields.append(Field(name, array.shape, array.dtype.name))
            values += array.ravel().tolist()
        if not values:
            raise NotRebuildable("the result holds no number")
        return cls(container, keys, tuple(fields), tuple(map(type, items))), values

    @cached_property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    @cached_property
    def _all_floats(self) -> bool:
        return set(self.types) == {float}

    def same_shape(self, other: "CellResult") -> bool:
        """Whether only the types of numbers differ, as after a `return 0`."""
        ours, theirs = ([field.shape for field in x.fields] for x in (self, other))
        return (self.container, self.keys, ours) == (other.container, other.keys, theirs)

    def rebuild(self, values: list[float]) -> Any:
        """A result with these values. An integer item stays a float unless its value is whole."""
        items: list[Any] = values
        if not self._all_floats:
            items, start = [], 0
            for field, kind in zip(self.fields, self.types, strict=True):
                part, start = values[start : start + field.width], start + field.width
                fits = field.dtype.startswith("float") or all(
                    math.isfinite(x) and x == round(x) for x in part
                )
                if kind is np.ndarray:
                    items.append(
                        np.array(part, field.dtype if fits else float).reshape(field.shape)
                    )
                else:
                    items.append(kind(part[0]) if fits else part[0])
        if self.container is dict:
            return dict(zip(self.keys, items, strict=True))
        return constructor(self.container)(items) if self.container else items[0]
