"""Finds a domain's stored models, and puts one into use for `ams store pin` and `rollback`."""

from contextlib import suppress
from pathlib import Path

from ams.core.binding import ACCEPT_NOTHING
from ams.data.tolerance import Tolerance
from ams.errors import FormatError, StoreError
from ams.model.file import read_model
from ams.model.network import Model
from ams.store.catalog import EntryType
from ams.store.writer import StoreWriter

PROVISIONAL = "provisional: it answers nothing until a rank's audits find it a threshold"


def is_provisional(model: Model) -> bool:
    """Whether the model was published although calibration found it no threshold."""
    threshold = model.threshold
    return model.estimates_error and threshold is not None and threshold <= ACCEPT_NOTHING


def stored_model(store: StoreWriter, domain: str, version: int | None) -> Model:
    """A native model by its version, or the one in use."""
    store.domain(domain)
    if version is None and (model := store.model_in_use(domain)):
        return model
    paths = _paths(store, domain)
    if version in paths:
        return read_model(paths[version])
    problem = "no model is in use" if version is None else f"there is no model {version}"
    if not paths:
        raise StoreError(f"{domain}: {problem}; `ams train` makes one")
    known = f"the store has {min(paths)} to {max(paths)}"
    raise StoreError(f"{domain}: {problem}; {known}, of which --version names one")


def latest_calibrated(store: StoreWriter, domain: str) -> Model | None:
    """The latest model that is calibrated for the domain's tolerance and that no rank withdrew."""
    wanted = store.domain(domain).tolerance
    with store.catalog.reading() as catalog:
        stats = catalog.stats().get(domain)
    for version, path in sorted(_paths(store, domain).items(), reverse=True):
        if not (stats and version in stats.withdrawn):
            with suppress(FormatError):
                model = read_model(path)
                if _has_threshold_for(model, wanted) and not is_provisional(model):
                    return model
    return None


def version_in_use(store: StoreWriter, domain: str) -> int:
    return stored_model(store, domain, None).card.version


def version_before(store: StoreWriter, domain: str) -> int:
    """The highest stored version below the one in use."""
    current = version_in_use(store, domain)
    if not (earlier := [version for version in _paths(store, domain) if version < current]):
        raise StoreError(f"{domain}: there is no model before {current}")
    return max(earlier)


def put_into_use(store: StoreWriter, domain: str, version: int, *, pinned: bool) -> Model:
    """Publish a stored model. If that fails, the model in use and its pin stay as they are."""
    model, wanted = stored_model(store, domain, version), store.domain(domain).tolerance
    if wanted and not _has_threshold_for(model, wanted):
        raise StoreError(f"{domain}: model {version} is not calibrated for the domain's tolerance")
    pin_before = store.pins().get(domain)
    if pinned:  # first, so that the orchestrator does not replace the model meanwhile
        store.pin(domain, version)
    try:
        store.publish_model(domain, model)
    except (FormatError, OSError):
        store.pin(domain, pin_before)
        raise
    return model


def _has_threshold_for(model: Model, wanted: Tolerance | None) -> bool:
    covers = not wanted or bool(model.tolerance and model.tolerance.covers(wanted))
    return model.threshold is not None and covers


def _paths(store: StoreWriter, domain: str) -> dict[int, Path]:
    with store.catalog.reading() as catalog:
        return {entry.version: entry.path for entry in catalog.entries(domain, EntryType.MODELS)}
