"""Reads the broker of an LLNL AMS simulation, and tells its ranks of a new model."""

from dataclasses import dataclass
from pathlib import Path

from ams.compat.documents import Section, document
from ams.errors import InputError
from ams.rabbit.address import Address
from ams.rabbit.compat.config import BrokerConfig
from ams.rabbit.compat.control import Destination, send


def read_broker(path: Path) -> BrokerConfig:
    """Read an LLNL AMS credentials file, or the `rmq_config` of an AMS_OBJECTS file."""
    with document(path) as data:
        if isinstance(data, dict) and isinstance(data.get("db"), dict):
            data = data["db"].get("rmq_config")
        return BrokerConfig.of(data, path.absolute().parent)


@dataclass(frozen=True)
class ModelUpdate:
    """The message that makes the ranks of the 2024 library load another model.

    The ranks keep the `threshold` that they started with. It is None if it is unknown.
    """

    broker: BrokerConfig
    model: Path
    threshold: float | None

    @classmethod
    def of(cls, config: Path, domain: str, model: Path, threshold: float | None) -> "ModelUpdate":
        broker, model = read_broker(config), model.absolute()
        if not broker.exchange:
            raise InputError(f"{config}: the key 'rabbitmq-exchange' is missing")
        if ":" in str(model):
            raise InputError(f"their library would cut the path {model} at the colon")
        with document(config) as data:
            if "db" in data:
                threshold = _threshold_in_use(Section(data), domain, threshold)
        return cls(broker, model, threshold)

    def send(self) -> None:
        route = Destination(self.broker.routing_key, self.broker.exchange)
        send(Address.of(self.broker.url), route, b"UPDATE:" + bytes(self.model))


def _threshold_in_use(objects: Section, domain: str, given: float | None) -> float:
    """The domain's threshold in an AMS_OBJECTS file.

    Raises `InputError` if ranks with that file would ignore or misuse an update.
    """
    if not objects.section("db").get("update_surrogate", bool, True):
        raise InputError("db.update_surrogate is false, so their library ignores updates")
    names, models = objects.section("domain_models"), objects.section("ml_models")
    described = {name: models.section(names.get(name, str)) for name in names}
    loaded = [name for name, model in described.items() if model.get("model_path", str, "")]
    if others := [name for name in loaded if name != domain]:
        raise InputError(
            f"it has a model for {others[0]!r}, which could be replaced by that of {domain!r}, "
            "since an update names no domain"
        )
    if domain not in described:
        if given is None:
            raise InputError(
                f"it names no model for {domain!r}; if the program registers one itself, give its "
                "threshold with --threshold"
            )
        return given
    model = described[domain]
    if not loaded:
        raise InputError(
            f"it names no model for {domain!r} in {model.name('model_path')}, and their library "
            "replaces only a model that it has; export one, and start the simulation with it"
        )
    if (kind := model.get("uq_type", str, "deltaUQ")) != "deltaUQ":
        raise InputError(f"{model.name('uq_type')} is {kind!r}, but an export needs 'deltaUQ'")
    threshold: float = model.get("threshold", float)
    if given not in (None, threshold):
        raise InputError(f"{model.name('threshold')} is {threshold}, but --threshold is {given}")
    return threshold
