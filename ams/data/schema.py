"""The fields of a domain, and the columns that they become."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ams.errors import InputError

MAX_COLUMNS = 4096
_MAX_NAME_LETTERS = 80


def check_columns(side: str, width: int) -> None:
    """Refuse a number of input or output columns that no domain can have."""
    if not 1 <= width <= MAX_COLUMNS:
        raise InputError(f"a domain takes 1 to {MAX_COLUMNS} {side} columns, but got {width}")


def check_output_names(names: Any) -> tuple[str, ...]:
    """The names as a tuple, if they are a list of short strings. One string is one name."""
    found = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    for name in found:
        if not (
            isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LETTERS and name.isprintable()
        ):
            raise InputError(
                f"output_names must be strings of 1 to {_MAX_NAME_LETTERS} printable characters, "
                f"but has {name!r:.140}"
            )
    return tuple(map(str, found))


@dataclass(frozen=True)
class Field:
    """One array of a call. `shape` leaves out the row axes."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def width(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Schema:
    """Model input is `ins` then `inouts`; model output is `outs` then `inouts`.

    `context` is a digest of the arguments that a wrapped function takes beside its fields.
    `flat` marks data or a model whose columns came without a division into fields.
    `names` are the user's for the output columns, if there are any. They are only for display.
    `compiled` marks the fields of a C, C++ or Fortran program, so that advice can fit it.
    """

    ins: tuple[Field, ...]
    inouts: tuple[Field, ...]
    outs: tuple[Field, ...]
    context: str = ""
    flat: bool = False
    names: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    compiled: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        check_columns("input", self.n_inputs)
        check_columns("output", self.n_outputs)

    @classmethod
    def of_columns(cls, inputs: int, outputs: int) -> "Schema":
        """The schema of two plain matrices."""
        ins, outs = Field("inputs", (inputs,), "float64"), Field("outputs", (outputs,), "float64")
        return cls((ins,), (), (outs,), flat=True)

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        """The inverse of `dataclasses.asdict`."""

        def field(item: Any) -> Field:
            shape = tuple(item["shape"])
            if len(shape) > 32 or not all(type(n) is int and 0 <= n <= MAX_COLUMNS for n in shape):
                raise InputError(f"a field cannot have the shape {shape[:33]}")
            return Field(str(item["name"]), shape, str(item["dtype"]))

        ins, inouts, outs = (tuple(map(field, data[kind])) for kind in ("ins", "inouts", "outs"))
        schema = cls(ins, inouts, outs, str(data["context"]), bool(data["flat"]))
        # The core admits a few characters that Python does not print, such as a no-break space.
        names = ["".join(c if c.isprintable() else "?" for c in x) for x in data.get("names") or ()]
        schema = dataclasses.replace(schema, compiled=bool(data.get("compiled")))
        return schema.named(check_output_names(names))

    def named(self, names: tuple[str, ...]) -> "Schema":
        """The same, with a name for each output column or for each output field."""
        if len(names) not in (0, self.n_outputs, len(self.outputs)):
            raise InputError(
                f"output_names has {len(names)} names, but there are {len(self.outputs)} outputs "
                f"with {self.n_outputs} columns; give one for each output, or for each column"
            )
        if names and len(names) != self.n_outputs:
            pairs = zip(names, self.outputs, strict=True)
            cut = _MAX_NAME_LETTERS - len(f"[:, {MAX_COLUMNS}]")
            names = tuple(_column_names(Field(name[:cut], f.shape, f.dtype) for name, f in pairs))
        return dataclasses.replace(self, names=names)

    @property
    def inputs(self) -> tuple[Field, ...]:
        return self.ins + self.inouts

    @property
    def outputs(self) -> tuple[Field, ...]:
        return self.outs + self.inouts

    @cached_property
    def n_inputs(self) -> int:
        return sum(field.width for field in self.inputs)

    @cached_property
    def n_outputs(self) -> int:
        return sum(field.width for field in self.outputs)

    def input_names(self) -> list[str]:
        return _column_names(self.inputs)

    def output_names(self) -> list[str]:
        """The user's, or else those of a named tuple's fields, or else by position."""
        return [*self.names] or [x.removeprefix("result.") for x in _column_names(self.outputs)]

    def difference(self, known: "Schema") -> str | None:
        """How these fields depart from `known`, in words. Names and dtypes may differ."""
        if self.flat or known.flat:
            sides = (
                ("input", self.inputs, self.n_inputs, known.n_inputs),
                ("output", self.outputs, self.n_outputs, known.n_outputs),
            )
            for side, fields, came, wanted in sides:
                if came != wanted:
                    names = ", ".join(field.name for field in fields)
                    return f"the {side} fields ({names}) have {came} columns, not {wanted}"
            return None
        for kind in ("ins", "inouts", "outs"):
            ours, theirs = getattr(self, kind), getattr(known, kind)
            if len(ours) != len(theirs):
                return f"{kind} has {len(ours)} fields, not {len(theirs)}"
            for field, other in zip(ours, theirs, strict=True):
                if field.width != other.width:
                    return f"{field.name} has {field.width} columns, not {other.width}"
        return None

    def same_context(self, known: "Schema") -> bool:
        """Whether the arguments beside the fields are the ones that `known` was made with."""
        return self.flat or known.flat or self.context == known.context


def _column_names(fields: Iterable[Field]) -> list[str]:
    return [
        field.name if field.width == 1 else f"{field.name}[:, {column}]"
        for field in fields
        for column in range(field.width)
    ]
