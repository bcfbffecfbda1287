"""The interface of an inference back end, and the choice of one."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ams.arrays import Array, Values
from ams.errors import InputError
from ams.inference.reference import ReferenceBackend
from ams.model.network import Constraints, Ensemble, Model

try:
    from ams.inference import _kernel
except ImportError:  # installed without a C compiler
    _INSTRUCTION_SETS = []
else:
    _INSTRUCTION_SETS = [name for name in ("avx512", "avx2", "portable") if _kernel.supports(name)]

KERNELS = (*_INSTRUCTION_SETS, "numpy")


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
    if name not in KERNELS:
        raise InputError(f"AMS_KERNEL is {name!r}, but this machine has {', '.join(KERNELS)}")
    return name


def open_backend(model: Model) -> NativeBackend:
    """Make a native model ready to run."""
    kernel = chosen_kernel()
    if kernel == "numpy":
        return ReferenceBackend(model)
    gate = model.gate
    layers = [layer for member in model.members for layer in member]
    layers += [*gate.critic, gate.whitening] if gate else []
    return _kernel.Kernel(
        kernel,
        model.inputs.tobytes(),
        model.outputs.tobytes(),
        [(x.weight.tobytes(), x.bias.tobytes(), x.activation, x.parameter) for x in layers],
        len(model.layers),
        gate.limit if gate else 0.0,
        gate.gain if gate else 0.0,
        _refinement(model) if model.ensemble or model.constraints else None,
    )


def _refinement(model: Model) -> tuple[bytes, bytes, int, int, float]:
    assert model.tolerance
    constraints = model.constraints or Constraints.none(model.schema)
    ensemble = model.ensemble or Ensemble(())
    limits = np.column_stack([model.tolerance.rtol, model.tolerance.atol, constraints.bounds])
    laws = constraints.laws.astype(np.float64)
    sizes = len(ensemble.layers), ensemble.neighbours, ensemble.radius
    return limits.tobytes(), laws.tobytes(), *sizes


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
