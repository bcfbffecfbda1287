"""The broker of simulations that link the LLNL AMS library, and its message of a new model."""

from dataclasses import dataclass
from pathlib import Path

from ams.compat.documents import document
from ams.errors import InputError
from ams.rabbit.address import Address
from ams.rabbit.compat.config import BrokerConfig
from ams.rabbit.compat.control import Route, send


def read_broker(path: Path) -> BrokerConfig:
    """From their credentials file, or from the `rmq_config` of an AMS_OBJECTS file."""
    with document(path) as data:
        if isinstance(data, dict) and isinstance(data.get("db"), dict):
            data = data["db"].get("rmq_config")
        return BrokerConfig.of(data, path.absolute().parent)


@dataclass(frozen=True)
class Update:
    """The message that makes the ranks of the 2024 library load another model."""

    broker: BrokerConfig
    model: Path

    @classmethod
    def of(cls, config: Path, model: Path) -> "Update":
        broker, model = read_broker(config), model.absolute()
        if not broker.exchange:
            raise InputError(f"{config}: the key 'rabbitmq-exchange' is missing")
        if ":" in str(model):
            raise InputError(f"their library would cut the path {model} at the colon")
        return cls(broker, model)

    def send(self) -> None:
        route = Route(self.broker.routing_key, self.broker.exchange)
        send(Address.of(self.broker.url), route, b"UPDATE:" + bytes(self.model))
