"""Hands a native model to simulations that link the LLNL AMS library."""

from pathlib import Path

from ams.errors import InputError
from ams.files import write_whole
from ams.model.network import Model

_THRESHOLDS = (1e-30, 1e30)  # their library holds it as float32


def export_model(model: Model, path: Path, threshold: float, *, per_output: bool) -> None:
    if not _THRESHOLDS[0] <= threshold <= _THRESHOLDS[1]:
        raise InputError(f"the threshold must be from 1e-30 to 1e30, but is {threshold:g}")
    from ams_train.compat.torchscript import encode_torchscript

    write_whole(path, encode_torchscript(model, threshold, per_output=per_output))
