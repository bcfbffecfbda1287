"""The array operations that differ between the host and a device, and those of the host."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ams import arrays
from ams.arrays import KERNEL_TYPES, Array, Values, as_columns
from ams.data.rows import Reason
from ams.floats import quiet_floats
from ams.memory.workspace import Key, Workspace
from ams.model.backend import Backend
from ams.model.network import Model
from ams.model.reference import ReferenceBackend

_UINT8, _FLOAT32, _FLOAT64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)


class ArrayOps(Protocol):
    """Array operations for one memory space: NumPy's on the host, or torch's on a device.

    Only `fetch` and `matrix` copy arrays from a device to the host.
    """

    def open_backend(self, model: Model) -> Backend:
        """Make a model ready to run in this array library."""

    def predict(
        self,
        workspace: Workspace,
        backend: Backend,
        inputs: list[Values],
        outputs: list[Values],
        threshold: float,
    ) -> tuple[list[Values], Values, Values, int]:
        """An answer like each of `outputs`, the verdicts, the scores and the number of misses."""

    def mask(self, index: Array, rows: int) -> Values:
        """A boolean for each row, which is set for those in the host's `index`."""

    def rows_of(self, mask: Values) -> Values:
        """The index of the rows that are not zero."""

    def buffer(self, workspace: Workspace, key: Key, rows: int, like: Values) -> Values:
        """A workspace array for `rows` rows of a field `like` this one."""

    def fetch(self, workspace: Workspace, values: Values) -> Array:
        """The values as a host array. It is a copy only if they are on a device."""

    def matrix(self, workspace: Workspace, fields: Sequence[Values]) -> Array:
        """A new matrix on the host, as `join` makes it."""

    def take(self, array: Array) -> Values:
        """Copy a host array to this memory space, unless that is the host."""

    def overlap(self, a: Values, b: Values) -> bool:
        """Whether one may be a view of the other."""

    def finish(self) -> None:
        """Wait for queued work, which may be on the streams of another library."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Values:
        """An array that the caller gets to keep."""

    def constant(self, value: float, shape: tuple[int, ...]) -> Values:
        """One number, broadcast."""

    def concatenate(self, first: Values, second: Values) -> Values:
        """A new array with the rows of both."""

    def snapshot(self, field: Values) -> Any:
        """A copy of a field's values, for `undo`."""

    def undo(self, field: Values, snapshot: Any) -> bool:
        """Put a field back as it was, and say whether it had changed."""


class _Host:
    """The `ArrayOps` of NumPy arrays."""

    def __str__(self) -> str:
        return "the host"

    def open_backend(self, model: Model) -> Backend:
        return ReferenceBackend(model)

    def predict(
        self,
        workspace: Workspace,
        backend: Backend,
        inputs: list[Array],
        outputs: list[Array],
        threshold: float,
    ) -> tuple[list[Array], Array, Array, int]:
        rows = (len(inputs[0]),)
        verdicts = workspace.array("verdicts", rows, _UINT8)
        scores = workspace.array("scores", rows, _FLOAT32)
        answers, plain = [], True
        for i, field in enumerate(outputs):
            dtype = field.dtype
            if dtype not in KERNEL_TYPES:
                dtype, plain = _FLOAT64, False
            answers.append(workspace.array(("answers", i), field.shape, dtype))
        misses = backend.predict(
            [_for_kernel(field) for field in inputs],
            [answer if answer.ndim <= 2 else as_columns(answer) for answer in answers],
            threshold,
            verdicts,
            scores,
        )
        if not plain:
            for answer, field in zip(answers, outputs, strict=True):
                if field.dtype.kind == "i" and field.dtype.itemsize >= 4:  # as in the kernel
                    largest = min(np.iinfo(field.dtype).max, 2**53)
                    beyond = (np.abs(as_columns(answer)) > largest).any(axis=1) & (verdicts == 0)
                    verdicts[beyond], misses = Reason.NOT_FINITE, misses + int(beyond.sum())
            answers = list(map(_converted, answers, outputs))
        return answers, verdicts, scores, misses

    def mask(self, index: Array, rows: int) -> Array:
        mask = np.zeros(rows, bool)
        mask[index] = True
        return mask

    def rows_of(self, mask: Array) -> Array:
        return mask.nonzero()[0]

    def buffer(self, workspace: Workspace, key: Key, rows: int, like: Array) -> Values:
        return workspace.array(key, (rows, *like.shape[1:]), like.dtype)

    def fetch(self, workspace: Workspace, values: Array) -> Array:
        return values

    def matrix(self, workspace: Workspace, fields: Sequence[Array]) -> Array:
        return arrays.join(fields)

    def take(self, array: Array) -> Array:
        return array

    def overlap(self, a: Array, b: Array) -> bool:
        return np.may_share_memory(a, b)

    def finish(self) -> None:
        pass

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def constant(self, value: float, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, _FLOAT64, np.float64(value).tobytes(), 0, (0,) * len(shape))

    def concatenate(self, first: Array, second: Array) -> Array:
        return np.concatenate([first, second])

    def snapshot(self, field: Array) -> bytes:
        return field.tobytes()

    def undo(self, field: Array, snapshot: bytes) -> bool:
        if changed := field.tobytes() != snapshot:
            field[...] = np.frombuffer(snapshot, field.dtype).reshape(field.shape)
        return changed


HOST: ArrayOps = _Host()


def _for_kernel(field: Array) -> Array:
    if field.dtype not in KERNEL_TYPES:
        field = field.astype(np.float64)
    return field if field.ndim <= 2 else as_columns(field)


def _converted(values: Array, like: Array) -> Array:
    """Predictions in the dtype of a field, which may be integer, boolean or byte-swapped."""
    if like.dtype in KERNEL_TYPES:
        return values
    with quiet_floats():
        if like.dtype.kind == "b":
            return values > 0.5
        if like.dtype.kind != "f":
            limits = np.iinfo(like.dtype)
            values = np.clip(np.rint(values), limits.min, np.nextafter(limits.max + 1.0, 0))
        return values.astype(like.dtype)
