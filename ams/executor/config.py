"""What a user asks of an executor, checked before any call."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from ams.arrays import Values
from ams.data.names import check_name
from ams.data.schema import check_output_names
from ams.data.tolerance import Bound, Tolerance
from ams.errors import InputError

if TYPE_CHECKING:
    import torch

Correction = Callable[[list[Values], list[Values]], object]
ModelPath = str | os.PathLike[str]
GivenModel = Union[ModelPath, "torch.nn.Module", "torch.export.ExportedProgram"]


class RefusedRows(list[int]):
    """What a compiled program's `Correction` returns: its rows that the physics is to compute."""


def in_domain(domain: str, error: InputError) -> InputError:
    """The same error, saying which domain it is about."""
    return InputError(f"{domain}: {error}")


@dataclass(frozen=True)
class ExecutorConfig:
    """A domain with its tolerance, or a given model and a raw threshold, or both."""

    domain: str
    tolerance: Tolerance | None
    model: Any = None  # a `Path`, or a torch model that is alive
    threshold: float | None = None
    store_data: bool = True
    correct: Correction | None = None
    output_names: tuple[str, ...] = ()
    smooth: bool = False

    @classmethod
    def of(
        cls,
        domain: str,
        rtol: Bound | None,
        atol: Bound,
        risk: float,
        model: GivenModel | None = None,
        threshold: float | None = None,
        store_data: bool = True,
        correct: Correction | None = None,
        output_names: Sequence[str] | None = None,
        smooth: bool = False,
    ) -> "ExecutorConfig":
        check_name(domain)
        try:
            stated = rtol is not None or not (isinstance(atol, int | float) and atol == 0)
            tolerance = Tolerance.of(0.0 if rtol is None else rtol, atol, risk) if stated else None
            usable = isinstance(threshold, Real) and not math.isnan(threshold)
            if not (threshold is None or usable):
                raise InputError(f"threshold must be a number, but got {threshold!r}")
            if not (correct is None or callable(correct)):
                raise InputError(f"correct must be callable, but is {type(correct).__name__}")
            given = _checked(model)
            names = check_output_names(() if output_names is None else output_names)
        except InputError as error:
            raise in_domain(domain, error) from None
        return cls(domain, tolerance, given, threshold, store_data, correct, names, bool(smooth))

    @property
    def model_name(self) -> str:
        return str(self.model) if isinstance(self.model, Path) else type(self.model).__name__


def _checked(model: object) -> object:
    if isinstance(model, str | os.PathLike | None):
        path = Path(model).absolute() if model else None
        if path and not path.is_file():
            raise InputError(f"the model {path} does not exist, or is not a file")
        return path
    torch = sys.modules.get("torch")
    if not (torch and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)):
        raise InputError(
            f"model must be a path or a torch module, but is of type {type(model).__name__}"
        )
    return model
