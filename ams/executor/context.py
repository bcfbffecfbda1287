"""The arguments that a wrapped function takes beside its fields, and whether they have changed."""

import dataclasses
import dis
import hashlib
import inspect
import math
import os
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np

from ams.executor.array_adapter import has_dlpack
from ams.executor.metadata import split_unit

_PLAIN = (str, bytes, Number, np.generic, Enum, type(None))
_MAX_DEPTH = 8
_MAX_ITEMS = 256  # an attribute with more is a table or a field: too costly to compare each call


class _Same:
    """Stands for an object whose value cannot be copied: equal while the object is."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Same):
            return False
        return self.value is other.value or (
            inspect.ismethod(self.value) and self.value == other.value
        )

    def __repr__(self) -> str:
        return str(getattr(self.value, "__qualname__", type(self.value).__qualname__))


def _frozen(value: Any, depth: int = 0) -> object:
    """A copy that compares by value. Its repr is the same in every run."""
    if isinstance(value, _PLAIN) or type(value).__name__ == "MaskedConstant":  # it has no bytes
        return repr(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if quantity := split_unit(value):
        magnitude, unit = quantity
        return _frozen(magnitude, depth), str(unit)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
    if has_dlpack(value):
        with suppress(AttributeError, RuntimeError, TypeError):  # not every kind has values
            if math.prod(value.shape) <= _MAX_ITEMS:
                return str(value.dtype), repr(value.tolist())
    if depth < _MAX_DEPTH:
        if isinstance(value, list | tuple):
            return [_frozen(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((_frozen(item, depth + 1) for item in value), key=repr)
        if isinstance(value, dict):
            return sorted((_frozen(item, depth + 1) for item in value.items()), key=repr)
        if dataclasses.is_dataclass(value) and type(value).__hash__ not in (None, object.__hash__):
            members = [getattr(value, item.name) for item in dataclasses.fields(value)]
            return type(value).__qualname__, _frozen(members, depth)
    return _Same(value)


class Context:
    """The arguments beside the fields, as they were in one call.

    Plain data counts by value. Any other object, such as `self`, counts by identity, together
    with the values of those of its attributes that are named in `watched`.
    """

    def __init__(self, others: dict[str, Any], watched: frozenset[str]) -> None:
        self._values = {name: _frozen(value) for name, value in others.items()}
        self._live = dict(others)
        for owner in [name for name, value in self._values.items() if isinstance(value, _Same)]:
            for name in sorted(watched):
                value = inspect.getattr_static(others[owner], name, ...)
                if inspect.ismemberdescriptor(value):
                    value = getattr(others[owner], name, ...)
                self._live[f"{owner}.{name}"] = value
                size = value.size if isinstance(value, np.ndarray) else _length(value)
                if size <= _MAX_ITEMS and not isinstance(copy := _frozen(value), _Same):
                    self._values[f"{owner}.{name}"] = copy

    def changes(self, first: "Context", ignored: frozenset[str] = frozenset()) -> list[str]:
        """The names of what differs from an earlier call."""
        names = (self._values.keys() | first._values.keys()) - ignored
        return sorted(n for n in names if self._values.get(n, ...) != first._values.get(n, ...))

    def hides_rows(self, grid: tuple[int, ...], ignored: frozenset[str]) -> bool:
        """Whether something here may hold a value for each row, which could not be packed."""
        values = (value for name, value in self._live.items() if name not in ignored)
        return math.prod(grid) > 1 and any(_has_rows(value, grid) for value in values)

    def digest(self) -> str:
        """What of the context can be recognised in another process."""
        text = ascii(list(self._values.values()))
        return hashlib.sha256(text.encode()).hexdigest()[:16] if self._values else ""


def _length(value: object) -> int:
    return len(value) if isinstance(value, list | tuple | dict | set | frozenset) else 0


def _has_rows(value: Any, grid: tuple[int, ...], depth: int = 0) -> bool:
    array_like = hasattr(type(value), "__array__") or has_dlpack(value)
    axes: int = getattr(value, "ndim", 1)
    listed = isinstance(value, list) or (array_like and isinstance(value, Sized) and axes > 0)
    if listed and len(value) in (grid[0], math.prod(grid)):
        return True
    if not (0 < _length(value) <= _MAX_ITEMS and depth < _MAX_DEPTH):
        return False
    items = value.values() if isinstance(value, dict) else value
    return any(_has_rows(item, grid, depth + 1) for item in items)


def attributes_read(function: Callable[..., Any]) -> frozenset[str]:
    """Attributes that a function reads and never sets: its settings, not its counters."""

    def instructions(code: Any) -> Iterator[dis.Instruction]:
        yield from dis.get_instructions(code)
        for constant in filter(inspect.iscode, code.co_consts):
            yield from instructions(constant)

    code = getattr(inspect.unwrap(function), "__code__", None)
    found = list(instructions(code)) if code else []
    read = {step.argval for step in found if step.opname == "LOAD_ATTR"}
    return frozenset(read - {step.argval for step in found if step.opname == "STORE_ATTR"})
