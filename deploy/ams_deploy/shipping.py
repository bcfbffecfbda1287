"""Writes a store's models to a folder, from which ranks take them with `AMS_MODELS`."""

from pathlib import Path

from ams.core import binding
from ams.errors import InputError, StoreError
from ams.escapes import printable
from ams.files import atomic_write
from ams.model.file import encode_model
from ams.store.writer import StoreWriter
from ams_deploy.models import PROVISIONAL, is_provisional, stored_model
from ams_deploy.streams import note


def ship_models(store: StoreWriter, folder: Path, domain: str | None, version: int | None) -> None:
    """Write one domain's model, or that of each domain that has one in use."""
    if version is not None and domain is None:
        raise InputError("--version needs --domain")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the format native writes a folder")
    names = _domains_with_models(store) if domain is None else [domain]
    models = {name: stored_model(store, name, version) for name in names}
    for name, model in models.items():
        if model.threshold is None:
            raise StoreError(f"{name}: model {model.card.version} is not calibrated")
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        path = folder / f"{binding.folder_name(name.encode())}.safetensors"
        atomic_write(path, encode_model(model))
        print(printable(f"{path}: model {model.card.version} of {name}"))
        if is_provisional(model):
            note(f"{name}: that model is {PROVISIONAL}")


def _domains_with_models(store: StoreWriter) -> list[str]:
    with store.catalog.reading() as catalog:
        names = sorted(catalog.domains())
    found = [name for name in names if store.version_in_use(name)]
    if not found:
        raise StoreError(f"no model is in use in {store.root}; `ams run` or `ams train` makes one")
    for name in names:
        if name not in found:
            note(f"{name} has no model in use, so its physics will answer")
    return found
