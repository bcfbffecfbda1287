"""Checkpoints, from which a training job that was killed resumes."""

import json
import logging
import time
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ams.arrays import Array
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.files import atomic_write
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Model
from ams_train.fitting import FitProgress
from ams_train.soap import OptimizerState
from ams_train.transforms import Transforms

log = logging.getLogger("ams.train")

FORMAT_VERSION = 2
INTERVAL_SECONDS = 0.5
_TIME_SHARE = 0.02  # of the training time, at most, goes to writing checkpoints

_PROGRESS_FIELDS = ("widths", "effort", "warm", "refining", "held_from", "member")


class Checkpoint:
    """The checkpoint file of one ensemble member's fit.

    A file that was written for another schema, tolerance or parent model is ignored.
    """

    def __init__(
        self, path: Path, schema: Schema, tolerance: Tolerance, parent: Model | None
    ) -> None:
        self._path, self._due = path, time.monotonic() + INTERVAL_SECONDS
        start = b"".join(layer.weight.tobytes() for layer in parent.layers) if parent else b""
        self._round = f"{FORMAT_VERSION}:{zlib.crc32(ascii((schema, tolerance)).encode() + start)}"

    def save_if_due(self, progress: FitProgress) -> None:
        """Write the file if the last write is old enough. A failure is only logged."""
        if (began := time.monotonic()) < self._due:
            return
        header = {name: getattr(progress, name) for name in _PROGRESS_FIELDS}
        header |= {"step": progress.state.step, "error": progress.state.error, "round": self._round}
        tensors = progress.state.buffers | {
            "inputs": progress.transforms.inputs.view(np.uint8),
            "outputs": progress.transforms.outputs.view(np.uint8),
            "facts": np.frombuffer(json.dumps(header).encode(), np.uint8),
        }
        tensors["checksum"] = _checksum(tensors)
        try:
            atomic_write(self._path, safetensors.numpy.save(tensors), durable=False)
        except OSError as error:
            log.warning("cannot write the checkpoint %s: %s", self._path, error.strerror)
        self._due = began + max(INTERVAL_SECONDS, (time.monotonic() - began) / _TIME_SHARE)

    def load(self) -> FitProgress | None:
        """The saved progress. None if the file is missing, damaged or from another round."""
        try:
            tensors = safetensors.numpy.load(self._path.read_bytes())
            if tensors.pop("checksum") != _checksum(tensors):
                raise ValueError("its checksum does not match")
            header = json.loads(tensors.pop("facts").tobytes())
        except FileNotFoundError:
            return None
        except (safetensors.SafetensorError, KeyError, OSError, ValueError) as error:
            log.warning("the round starts afresh, since %s is damaged: %s", self._path, error)
            return None
        if header["round"] != self._round:
            return None
        inputs, outputs = tensors.pop("inputs"), tensors.pop("outputs")
        transforms = Transforms(inputs.view(INPUT_COLUMN), outputs.view(OUTPUT_COLUMN))
        state = OptimizerState(header["step"], tensors, header["error"])
        return FitProgress(
            transforms, state=state, **{name: header[name] for name in _PROGRESS_FIELDS}
        )

    def discard(self) -> None:
        """Delete the file, once the round is over."""
        self._path.unlink(missing_ok=True)


def _checksum(tensors: dict[str, Array]) -> Array:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(name.encode() + tensors[name].tobytes(), crc)
    return np.array([crc], np.int64)
