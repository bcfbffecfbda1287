"""Sorts a wrapped function's arguments into fields and the rest."""

import inspect
import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from ams.arrays import Values, dtype_name
from ams.errors import InputError
from ams.executor.array_adapter import ArrayAdapter, adapt_array, has_dlpack
from ams.executor.array_ops import HOST
from ams.executor.metadata import PLAIN_ARRAYS
from ams.executor.tracing import holds_tracer, needs_gradients

_NUMBERS = ("float", "int", "uint")


def _is_rows(value: Any) -> bool:
    # Other subclasses of ndarray carry masks or units, which a model would lose.
    if type(value) not in PLAIN_ARRAYS:
        return has_dlpack(value) and getattr(value, "ndim", 1) > 0
    return bool(value.ndim > 0 and value.dtype.kind in "fiubc")


def _is_scalar(value: Any) -> bool:
    """An infinite number is a setting, such as "no upper limit", and could not be learnt from."""
    if type(value) in PLAIN_ARRAYS:
        number = value.ndim == 0 and value.dtype.kind in "fiu"
    elif has_dlpack(value):
        number = getattr(value, "ndim", 1) == 0 and dtype_name(value).startswith(_NUMBERS)
        number = number and not holds_tracer(value)
    else:
        number = isinstance(value, int | float | np.integer | np.floating)
    return number and not isinstance(value, bool | Enum) and bool(abs(value) != math.inf)


def plain_pattern(args: Any) -> tuple[bool, ...]:
    """Which of the arguments are NumPy arrays of rows."""
    return tuple(type(value) is np.ndarray and value.ndim > 0 for value in args)


def plain_fields(pattern: tuple[bool, ...], args: Any) -> list[Values]:
    """`Arguments.fields` at less cost, for arrays and numbers in that pattern; else nothing."""
    if len(args) != len(pattern):
        return []
    grid: tuple[int, ...] = ()
    for value, is_array in zip(args, pattern, strict=True):
        if is_array and type(value) is np.ndarray and value.ndim:
            grid = grid or (len(value),)
        elif is_array or type(value) not in (float, int, np.float64) or abs(value) == math.inf:
            return []
    if all(pattern):
        return list(args)
    if not grid:
        return []
    return [x if type(x) is np.ndarray else HOST.constant(float(x), grid) for x in args]


class Arguments:
    """The arguments of one call by name, defaults included, in the order of the signature."""

    def __init__(self, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        self._omitted = signature.parameters.keys() - bound.arguments.keys()
        bound.apply_defaults()
        self._values: dict[str, Any] = {}
        self._keywords: dict[str, str] = {}
        self._adapters: list[ArrayAdapter] = []
        open_ended: dict[str, tuple[str, ...]] = {}
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                self._values |= {f"{name}[{i}]": item for i, item in enumerate(value)}
            elif kind is inspect.Parameter.VAR_KEYWORD:
                keys = [k for k in sorted(value) if _is_rows(value[k]) or _is_scalar(value[k])]
                if keys:  # only their names say what these fields are
                    open_ended[f"the names in {name}"] = tuple(keys)
                for key in sorted(value):
                    self._values[f"{name}[{key!r}]"] = value[key]
                    self._keywords[f"{name}[{key!r}]"] = key
            else:
                self._values[name] = value
                if kind is inspect.Parameter.KEYWORD_ONLY:
                    self._keywords[name] = name
        self.arrays = [name for name, value in self._values.items() if _is_rows(value)]
        self.names = self.arrays  # of the fields: the arrays and the numbers
        self._array_names = frozenset(self.arrays)
        self.others = {name: x for name, x in self._values.items() if name not in self._array_names}
        if self.others:
            self.others = {name: x for name, x in self.others.items() if not _is_scalar(x)}
            self.names = [name for name in self._values if name not in self.others]
        self.others |= open_ended

    @property
    def given(self) -> list[Any]:
        """The arrays, as the caller gave them."""
        return [self._values[name] for name in self.arrays]

    @property
    def inputs(self) -> list[Any]:
        """The arrays and the numbers, as the caller gave them."""
        return [self._values[name] for name in self.names]

    @property
    def traced(self) -> bool:
        """Whether autograd or JAX follows an argument, which neither can do through a surrogate."""
        values = self._values.values()
        return needs_gradients(values) or any(map(holds_tracer, values))

    def fields(self, row_dims: int) -> list[Values]:
        """The arrays and the broadcast numbers, in the order of the signature."""
        arrays, ops = self.given, HOST
        for array in arrays:
            if not isinstance(array, np.ndarray):
                self._adapters = [self._adapt(name) for name in self.arrays]
                arrays, ops = [adapter.values for adapter in self._adapters], self._adapters[0].ops
                break
        grid = arrays[0].shape[:row_dims]
        for i, name in enumerate(self.names):
            if name not in self._array_names:
                arrays.insert(i, ops.constant(_number(self._values[name]), grid))
        return arrays

    def arrays_among(self, fields: list[Values]) -> list[Values]:
        """The fields without those of the numbers."""
        if len(fields) == len(self.arrays):
            return fields
        return [x for name, x in zip(self.names, fields, strict=True) if name in self._array_names]

    def kinds(self) -> tuple[object, ...]:
        """Equal for two calls if their arrays come from the same libraries and devices."""
        return tuple([(x.make, x.ops) for x in self._adapters]) if self._adapters else ()

    def call(self, function: Callable[..., Any], arrays: list[Values]) -> Any:
        """Call the function with these in place of its arrays, as the kinds that it was given."""
        if self._adapters:
            arrays = list(map(ArrayAdapter.to_user, self._adapters, arrays))
        return self.call_with(function, dict(zip(self.arrays, arrays, strict=True)))

    def call_with(self, function: Callable[..., Any], changed: dict[str, Any]) -> Any:
        """Call the function with other values for some arguments."""
        values = self._values | changed
        keywords = {key: values.pop(name) for name, key in self._keywords.items()}
        # A compiled function may refuse the defaults that its signature shows.
        omitted = self._omitted.difference(changed)
        keywords = {key: x for key, x in keywords.items() if key not in omitted}
        while values and next(reversed(values)) in omitted:
            values.popitem()
        return function(*values.values(), **keywords)

    def _adapt(self, name: str) -> ArrayAdapter:
        try:
            return adapt_array(self._values[name])
        except InputError as error:
            raise InputError(f"{name} {error}") from None


def _number(value: Any) -> float:
    return float(value.detach() if hasattr(value, "detach") else value)
