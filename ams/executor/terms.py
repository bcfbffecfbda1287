"""What a user asks of an executor, checked before any call."""

import logging
import math
import os
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from ams.domain.names import check_name
from ams.domain.schema import check_output_names
from ams.domain.tolerance import Bound, Tolerance
from ams.errors import FormatError, InputError
from ams.executor.serving import Correction, OwnModel
from ams.floats import quiet_floats
from ams.inference.backend import open_backend
from ams.link.channel import Offer
from ams.model.file import read_model

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

ModelPath = str | os.PathLike[str]
GivenModel = Union[ModelPath, "torch.nn.Module", "torch.export.ExportedProgram"]


def in_domain(domain: str, error: InputError) -> InputError:
    """The same error, saying which domain it is about."""
    return InputError(f"{domain}: {error}")


@dataclass(frozen=True)
class Terms:
    """A domain with its tolerance, or a given model and a raw threshold, or both."""

    domain: str
    tolerance: Tolerance | None
    model: Any = None  # a `Path`, or a torch model that is alive
    threshold: float | None = None
    store_data: bool = True
    correct: Correction | None = None
    output_names: tuple[str, ...] = ()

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
    ) -> "Terms":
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
        return cls(domain, tolerance, given, threshold, store_data, correct, names)

    @property
    def model_name(self) -> str:
        return str(self.model) if isinstance(self.model, Path) else type(self.model).__name__

    def load_model(self) -> Offer | OwnModel | None:
        """The given model. If its file is unusable, the log says why and the physics answers."""
        if self.model is None:
            return None
        try:
            with quiet_floats():
                given = self._open()
        except FormatError as error:
            if not isinstance(self.model, Path):
                raise InputError(f"{self.domain}: cannot use the model: {error}") from None
            log.error("%s: %s; the physics answers", self.domain, error)
            return None
        if self.threshold is None and (
            isinstance(given, OwnModel) or given.model.threshold is None
        ):
            raise InputError(
                f"{self.domain}: {self.model_name} is not calibrated, so give a threshold"
            )
        if isinstance(self.model, Path):
            given.identity = self.model, self.model.stat().st_mtime_ns
        else:  # training a module further raises the versions of its parameters
            versions = [parameter._version for parameter in self.model.parameters()]
            given.identity = weakref.ref(self.model), *versions
        return given

    def _open(self) -> Offer | OwnModel:
        """This is the only way to torch's loaders: what they read can run code."""
        if isinstance(self.model, Path) and not _is_archive(self.model):
            model = read_model(self.model)
            return Offer(0, model, open_backend(model))
        from ams.tensors.modules import adopt_network, load_network
        from ams.tensors.own import OwnBackend

        find = load_network if isinstance(self.model, Path) else adopt_network
        return OwnModel(OwnBackend(find(self.model), self.domain))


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


def _is_archive(path: Path) -> bool:
    """Torch's files are zip archives. A native file begins with the length of its header."""
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False  # `read_model` says why
