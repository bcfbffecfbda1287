"""Sorts a wrapped function's arguments into fields and the rest, and notices the rest change."""

import dataclasses
import dis
import hashlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sized
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np

from ams.arrays import Array

_PLAIN = (str, bytes, Number, np.generic, Enum, type(None))
_MAX_DEPTH = 8


def _is_rows(value: object) -> bool:
    # Other subclasses of ndarray carry masks or units, which a model would lose.
    if not (isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.memmap)):
        return False
    return value.ndim > 0 and value.dtype.kind in "fiubc"


def _is_scalar(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "fiu"
    number = isinstance(value, int | float | np.integer | np.floating)
    return number and not isinstance(value, bool | Enum)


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

    def hides_rows(self, rows: int) -> bool:
        """Whether another argument may hold a value for each row, which could not be packed."""
        return any(
            isinstance(value, Sized)
            and not isinstance(value, str | bytes | Mapping | tuple | type)
            and (isinstance(value, list) or hasattr(value, "__array__"))
            and getattr(value, "ndim", 1) > 0
            and len(value) == rows
            for value in self.others.values()
        )

    def call(self, function: Callable[..., Any], fields: list[Array]) -> Any:
        """Call the function with these fields in place of its arrays."""
        values = self._values | dict(zip(self.arrays, fields, strict=False))
        keywords = {key: values.pop(name) for name, key in self._keywords.items()}
        return function(*values.values(), **keywords)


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
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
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
    with those of its plain attributes that are named in `watched`.
    """

    def __init__(self, others: dict[str, Any], watched: tuple[str, ...]) -> None:
        self._values = {name: _frozen(value) for name, value in others.items()}
        self._attributes = [
            (name, repr(attribute))
            for value in self._values.values()
            if isinstance(value, _Same)
            for name in watched
            if isinstance(attribute := inspect.getattr_static(value.value, name, ...), _PLAIN)
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and vars(self) == vars(other)

    def digest(self) -> str:
        """What of the context can be recognised in another process."""
        text = ascii(list(self._values.values()))
        return hashlib.sha256(text.encode()).hexdigest()[:16] if self._values else ""


def attributes_read(function: Callable[..., Any]) -> tuple[str, ...]:
    """Attributes that a function reads and never sets: its settings, not its counters."""

    def instructions(code: Any) -> Iterator[dis.Instruction]:
        yield from dis.get_instructions(code)
        for constant in filter(inspect.iscode, code.co_consts):
            yield from instructions(constant)

    code = getattr(inspect.unwrap(function), "__code__", None)
    found = list(instructions(code)) if code else []
    read = {step.argval for step in found if step.opname == "LOAD_ATTR"}
    return tuple(sorted(read - {step.argval for step in found if step.opname == "STORE_ATTR"}))
