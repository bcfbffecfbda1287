"""Finds what runs an executor's model, for calls whose array operations are in Python."""

from typing import TYPE_CHECKING

import numpy as np

from ams.arrays import Array
from ams.core import binding
from ams.executor.array_ops import HOST, ArrayOps
from ams.model.backend import Backend
from ams.model.file import decode_model
from ams.model.reference import ReferenceBackend

if TYPE_CHECKING:
    from ams.tensors.own import OwnBackend


class SmoothBackend:
    """The core's float64 kernel, as a `Backend`."""

    def __init__(self, model: binding.Model) -> None:
        self._model = model

    def predict(
        self,
        inputs: list[Array],
        outputs: list[Array],
        threshold: float,
        verdicts: Array,
        scores: Array,
        /,
    ) -> int:
        return self._model.predict(inputs, outputs, threshold, verdicts, scores, True)


class Backends:
    """The back ends of the model that one executor uses now.

    They are kept here and not with the model, which the core's thread may be the last to hold.

    Args:
        own: What runs the user's torch model, if there is one.
        reference: Whether NumPy stands in for the kernel on the host.
    """

    def __init__(self, own: "OwnBackend | None", *, reference: bool) -> None:
        self.own, self._reference = own, reference
        self._opened: dict[
            ArrayOps, tuple[int, Backend]
        ] = {}  # with the serial number of its model
        self._remembered = 0  # rows that the NumPy back end has been told of

    def find(self, active: binding.ActiveModel, ops: ArrayOps) -> Backend:
        """The back end that runs `active` with these array operations."""
        if active.external:
            assert self.own
            return self.own
        if ops is HOST and not self._reference:
            return active.model
        serial, backend = self._opened.get(ops, (0, None))
        if backend is None or serial != active.serial:
            backend = ops.open_backend(decode_model(active.model.file))
            self._opened[ops] = active.serial, backend
            self._remembered = 0 if ops is HOST else self._remembered
        if isinstance(backend, ReferenceBackend) and (news := active.exact_rows(self._remembered)):
            self._remembered, inputs, outputs = news
            n_inputs = backend.model.schema.n_inputs
            matrix = np.frombuffer(inputs).reshape(-1, n_inputs)
            backend.remember(matrix, np.frombuffer(outputs).reshape(len(matrix), -1))
        return backend
