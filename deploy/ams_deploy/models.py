"""Finds the model that a user names, and puts it into use by hand."""

from pathlib import Path

from ams.errors import StoreError
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.archive import Archive
from ams.store.catalog import EntryType


def stored_model(archive: Archive, domain: str, version: int | None) -> Model:
    """A native model by its version, or the one in use."""
    archive.domain(domain)
    if version is None and (model := archive.model_in_use(domain)):
        return model
    paths = _paths(archive, domain)
    if version in paths:
        return read_model(paths[version])
    problem = "no model is in use" if version is None else f"there is no model {version}"
    if not paths:
        raise StoreError(f"{domain}: {problem}; `ams train` makes one")
    known = f"the store has {min(paths)} to {max(paths)}"
    raise StoreError(f"{domain}: {problem}; {known}, of which --version names one")


def version_in_use(archive: Archive, domain: str) -> int:
    return stored_model(archive, domain, None).card.version


def version_before(archive: Archive, domain: str) -> int:
    """The latest before the one in use."""
    current = version_in_use(archive, domain)
    if not (earlier := [version for version in _paths(archive, domain) if version < current]):
        raise StoreError(f"{domain}: there is no model before {current}")
    return max(earlier)


def put_into_use(archive: Archive, domain: str, version: int, *, pinned: bool) -> None:
    model, wanted = stored_model(archive, domain, version), archive.domain(domain).tolerance
    if wanted and not (
        model.threshold is not None and model.tolerance and model.tolerance.covers(wanted)
    ):
        raise StoreError(f"{domain}: model {version} is not calibrated for the domain's tolerance")
    if pinned:
        archive.pin(domain, version)
    archive.publish_model(domain, model)


def _paths(archive: Archive, domain: str) -> dict[int, Path]:
    with archive.catalog.reading() as catalog:
        return {entry.version: entry.path for entry in catalog.entries(domain, EntryType.MODELS)}
