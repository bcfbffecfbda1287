"""What a user asks of an executor, checked before any call."""

import logging
import math
import os
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from ams.domain.names import check_name
from ams.domain.tolerance import Bound, Tolerance
from ams.errors import FormatError, InputError
from ams.floats import quiet_floats
from ams.inference.backend import open_backend
from ams.link.channel import Offer
from ams.model.file import read_model

log = logging.getLogger(__name__)

ModelPath = str | os.PathLike[str]


def in_domain(domain: str, error: InputError) -> InputError:
    """The same error, saying which domain it is about."""
    return InputError(f"{domain}: {error}")


@dataclass(frozen=True)
class Terms:
    """A domain with its tolerance, or a given model and a raw threshold, or both."""

    domain: str
    tolerance: Tolerance | None
    model: Path | None = None
    threshold: float | None = None
    store_data: bool = True

    @classmethod
    def of(
        cls,
        domain: str,
        rtol: Bound | None,
        atol: Bound,
        risk: float,
        model: ModelPath | None = None,
        threshold: float | None = None,
        store_data: bool = True,
    ) -> "Terms":
        check_name(domain)
        try:
            stated = rtol is not None or not (isinstance(atol, int | float) and atol == 0)
            tolerance = Tolerance.of(0.0 if rtol is None else rtol, atol, risk) if stated else None
            usable = isinstance(threshold, Real) and not math.isnan(threshold)
            if not (threshold is None or usable):
                raise InputError(f"threshold must be a number, but got {threshold!r}")
            if not isinstance(model, str | os.PathLike | None):
                raise InputError(f"model must be a path, but is of type {type(model).__name__}")
            path = Path(model).absolute() if model else None
            if path and not path.is_file():
                raise InputError(f"the model {path} does not exist, or is not a file")
        except InputError as error:
            raise in_domain(domain, error) from None
        return cls(domain, tolerance, path, threshold, store_data)

    def load_model(self) -> Offer | None:
        """The given model. If its file is unusable, the log says why and the physics answers."""
        if self.model is None:
            return None
        try:
            with quiet_floats():
                model = read_model(self.model)
                backend = open_backend(model)
        except FormatError as error:
            log.error("%s: %s; the physics answers", self.domain, error)
            return None
        if self.threshold is None and model.threshold is None:
            raise InputError(f"{self.domain}: {self.model} is not calibrated, so give a threshold")
        return Offer(0, model, backend)
