"""Exports a native model for simulations that link the LLNL AMS library."""

from pathlib import Path

from ams.errors import InputError, StoreError
from ams.files import atomic_write
from ams.model.network import Model
from ams.store.writer import StoreWriter
from ams_deploy.models import PROVISIONAL, is_provisional, latest_calibrated, stored_model
from ams_deploy.streams import note

_THRESHOLDS = (1e-30, 1e30)  # the LLNL AMS library holds it as float32


def model_to_export(store: StoreWriter, domain: str, version: int | None) -> Model:
    """The model to export. The latest calibrated one replaces a provisional model in use.

    A provisional model relies on audits, which the LLNL AMS library does not make.
    """
    model = stored_model(store, domain, version)
    if not is_provisional(model):
        return model
    problem = f"{domain}: model {model.card.version} is {PROVISIONAL}, and an export has no audits"
    if not (calibrated := latest_calibrated(store, domain)):
        raise StoreError(f"{problem}; no other is calibrated, so collect more rows and `ams train`")
    instead = f"model {calibrated.card.version} is the latest calibrated one"
    if version is not None:
        raise StoreError(f"{problem}; {instead}")
    note(f"{problem}; {instead}, and is exported instead")
    return calibrated


def export_model(model: Model, path: Path, threshold: float, *, per_output: bool) -> None:
    if not _THRESHOLDS[0] <= threshold <= _THRESHOLDS[1]:
        raise InputError(f"the threshold must be from 1e-30 to 1e30, but is {threshold:g}")
    from ams_train.compat.torchscript import encode_torchscript

    atomic_write(path, encode_torchscript(model, threshold, per_output=per_output))
