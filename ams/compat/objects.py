"""The file that `AMS_OBJECTS` names, in the form of 2024 or of 2025."""

import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from ams.compat.documents import Section, document, nearest
from ams.compat.rank_files import Database
from ams.data.names import check_name
from ams.data.tolerance import DEFAULT_RISK
from ams.errors import InputError
from ams.executor.config import ExecutorConfig
from ams.rabbit.compat.config import BrokerConfig

log = logging.getLogger(__name__)

_MODEL_KEYS = (
    *("threshold", "model_path", "store", "rtol", "atol", "risk"),
    *("uq_type", "uq_aggregate", "db_label", "faiss_path", "neighbours", "debug_db"),
)


@dataclass(frozen=True)
class Uncertainty:
    """A policy of 2024. Without a `kind`, the model's own uncertainty counts."""

    kind: str = ""
    mean: bool = False  # or else the largest
    index: Path | None = None
    neighbours: int = 0


@dataclass(frozen=True)
class Described:
    """A domain. With a `label`, its files have that name and the layout of 2024."""

    config: ExecutorConfig
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    label: str = ""
    debug: bool = False


@dataclass(frozen=True)
class Objects:
    domains: tuple[Described, ...] = ()
    database: Database | None = None
    broker: BrokerConfig | None = None


def read_objects(path: Path) -> Objects:
    with document(path) as data:
        top, folder = Section(data), path.absolute().parent
        _warn_of_typos(path, top, ("db", "ml_models", "domain_models"))
        models, names = top.section("ml_models"), top.section("domain_models")
        domains = []
        for domain in names:
            name = names.get(domain, str)
            if name not in models:
                raise InputError(
                    f"domain_models.{domain} names {name!r}, which is not in ml_models"
                    + nearest(name, list(models))
                )
            _warn_of_typos(path, models.section(name), _MODEL_KEYS)
            domains.append(_describe(domain, models.section(name), folder))
        uses = Counter(each.label for each in domains if each.label)
        apart = (
            replace(each, label=f"{each.label}_{each.config.domain}")
            if uses[each.label] > 1
            else each
            for each in domains
        )
        return Objects(tuple(apart), *_database(top.section("db"), folder))


def _warn_of_typos(path: Path, section: Section, known: tuple[str, ...]) -> None:
    for key in section:
        if key not in known and (hint := nearest(key, known, cutoff=0.8)):
            log.warning("%s: %s is ignored%s", path, section.name(key), hint)


def _located(text: str, folder: Path) -> Path:
    """Their library starts from the working directory. The file's own folder is the second try."""
    return folder / text if not Path(text).exists() and (folder / text).exists() else Path(text)


def _describe(domain: str, model: Section, folder: Path) -> Described:
    path = model.get("model_path", str, "")
    # Without a model it means nothing, and must not be applied to one that is published later.
    threshold = model.get("threshold", float) if path else None
    label = model.get("db_label", str, None) if "store" not in model else None
    config = ExecutorConfig.of(
        domain,
        model.get("rtol", object, None),
        model.get("atol", object, 0.0),
        model.get("risk", float, DEFAULT_RISK),
        _located(path, folder) if path else None,
        threshold,
        model.get("store", bool, label != ""),
    )
    try:
        label = label and check_name(label)
    except InputError as error:
        raise InputError(f"{model.name('db_label')} is like a domain's name: {error}") from None
    debug = bool(label) and model.get("debug_db", bool, False)
    return Described(config, _uncertainty(model, folder, used=bool(path)), label or "", debug)


def _uncertainty(model: Section, folder: Path, *, used: bool) -> Uncertainty:
    kind = model.choice("uq_type", ("deltaUQ", "faiss", "random"), "")
    if kind in ("", "random") or not used:
        return Uncertainty(kind)
    mean = model.choice("uq_aggregate", ("mean", "max"), "max") == "mean"
    if kind == "deltaUQ":
        return Uncertainty(kind, mean)
    index = _located(model.get("faiss_path", str), folder).absolute()
    if not index.is_file():
        raise InputError(f"{model.name('faiss_path')}: {index} does not exist, or is not a file")
    return Uncertainty(kind, mean, index, model.get("neighbours", int))


def _database(db: Section, folder: Path) -> tuple[Database | None, BrokerConfig | None]:
    kind = db.choice("dbType", ("hdf5", "csv", "rmq", "none")) if list(db) else "none"
    if kind == "none":
        return None, None
    if kind == "rmq":
        return None, BrokerConfig.of(db.get("rmq_config", dict), folder)
    return Database.of(_located(db.get("fs_path", str), folder), text=kind == "csv"), None
