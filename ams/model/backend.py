"""The interface of an inference back end, and the choice of one."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ams.arrays import Array, Values
from ams.core import binding
from ams.model.file import encode_model
from ams.model.network import Model
from ams.model.reference import ReferenceBackend

KERNELS = (*binding.INSTRUCTION_SETS, "numpy")


class Backend(Protocol):
    """Runs one model. It may be called from several threads at once."""

    def predict(
        self,
        inputs: list[Values],
        outputs: list[Values],
        threshold: float,
        verdicts: Values,
        scores: Values,
        /,
    ) -> int:
        """Predict and gate every row, and return the number of misses.

        Fields are `[N]` or `[N, k]`, float32 or float64, with any strides; no output overlaps
        an input. `verdicts` (uint8) gets a `Reason` and `scores` (float32) a score for each row.
        The outputs of a row that is not accepted mean nothing.
        """


class NativeBackend(Backend, Protocol):
    """Runs a native model on the host."""

    def remember(self, inputs: Array, outputs: Array, /) -> None:
        """Add `[rows, columns]` from the physics to the neighbours that correct an ensemble."""


def chosen_kernel() -> str:
    """The fastest kernel that this machine runs, unless `AMS_KERNEL` names another."""
    name = os.environ.get("AMS_KERNEL") or KERNELS[0]
    binding.check_kernel(os.fsencode(name))
    return name


def open_backend(model: Model) -> NativeBackend:
    """Make a native model ready to run."""
    if (kernel := chosen_kernel()) == "numpy":
        return ReferenceBackend(model)
    return binding.Model.decode(encode_model(model), kernel)


@dataclass(frozen=True)
class Evaluation:
    """A model's answers to some rows."""

    predictions: Array
    verdicts: Array
    scores: Array


def evaluate(model: Model, inputs: Array, threshold: float = np.inf) -> Evaluation:
    """Run a model on a `[rows, columns]` matrix, as a rank would."""
    rows = len(inputs)
    predictions = np.empty((rows, model.schema.n_outputs))
    result = Evaluation(predictions, np.empty(rows, np.uint8), np.empty(rows, np.float32))
    open_backend(model).predict([inputs], [predictions], threshold, result.verdicts, result.scores)
    return result
