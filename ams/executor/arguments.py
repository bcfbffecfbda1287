"""Sorts a wrapped function's arguments into fields and the rest."""

import inspect
import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from ams.arrays import Array


def _is_rows(value: object) -> bool:
    # Other subclasses of ndarray carry masks or units, which a model would lose.
    if not (isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.memmap)):
        return False
    return value.ndim > 0 and value.dtype.kind in "fiubc"


def _is_scalar(value: Any) -> bool:
    """An infinite number is a setting, such as "no upper limit", and could not be learnt from."""
    if isinstance(value, np.ndarray):
        number = value.ndim == 0 and value.dtype.kind in "fiu"
    else:
        number = isinstance(value, int | float | np.integer | np.floating)
    return number and not isinstance(value, bool | Enum) and abs(value) != math.inf


class Arguments:
    """The arguments of one call by name, defaults included, in the order of the signature."""

    def __init__(self, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self._values: dict[str, Any] = {}
        self._keywords: dict[str, str] = {}
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                self._values |= {f"{name}[{i}]": item for i, item in enumerate(value)}
            elif kind is inspect.Parameter.VAR_KEYWORD:
                for key in sorted(value):
                    self._values[f"{name}[{key!r}]"] = value[key]
                    self._keywords[f"{name}[{key!r}]"] = key
            else:
                self._values[name] = value
                if kind is inspect.Parameter.KEYWORD_ONLY:
                    self._keywords[name] = name
        self.arrays = [name for name, value in self._values.items() if _is_rows(value)]
        self.scalars = [name for name, value in self._values.items() if _is_scalar(value)]
        fields = {*self.arrays, *self.scalars}
        self.others = {name: value for name, value in self._values.items() if name not in fields}

    def fields(self, row_dims: int) -> list[Array]:
        """The arrays, then the numbers, each broadcast over the rows."""
        arrays = [self._values[name] for name in self.arrays]
        grid = arrays[0].shape[:row_dims]
        return arrays + [np.broadcast_to(float(self._values[name]), grid) for name in self.scalars]

    def call(self, function: Callable[..., Any], fields: list[Array]) -> Any:
        """Call the function with these fields in place of its arrays."""
        values = self._values | dict(zip(self.arrays, fields, strict=False))
        keywords = {key: values.pop(name) for name, key in self._keywords.items()}
        return function(*values.values(), **keywords)
