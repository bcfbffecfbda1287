"""Writes a simulation job's `AMS_OBJECTS` file, for the LLNL AMS library or for this one."""

import json
from pathlib import Path
from typing import Any

from ams.data.names import folder_name
from ams.errors import StoreError
from ams.files import write_private
from ams.model.file import read_model
from ams.rabbit.address import Address
from ams.rabbit.compat.config import BrokerConfig
from ams.store.catalog import EntryType
from ams.store.writer import StoreWriter
from ams_deploy.compat.export import export_model, model_to_export
from ams_deploy.compat.stores import all_entries
from ams_deploy.models import is_provisional
from ams_deploy.streams import note


def write_objects(
    path: Path, store: StoreWriter, domains: list[str], broker: BrokerConfig | None, *, old: bool
) -> None:
    """Write the file, with each domain's newest usable model. `old` is for the 2024 library."""
    keys = {domain: f"model_{place}" for place, domain in enumerate(domains)}
    objects: dict[str, Any] = {
        "ml_models": {key: _model(store, domain, old) for domain, key in keys.items()},
        "domain_models": keys,
    }
    if broker:
        objects["db"] = {"dbType": "rmq", "rmq_config": _keys(broker), "update_surrogate": False}
    write_private(path, json.dumps(objects, indent=2))


def _model(store: StoreWriter, domain: str, old: bool) -> dict[str, Any]:
    described = {"uq_type": "random", "uq_aggregate": "mean", "model_path": "", "threshold": 1.0}
    in_use = store.version_in_use(domain)
    for entry in reversed(all_entries(store)):
        if (entry.domain, entry.type) != (domain, EntryType.MODELS):
            continue
        native, path = entry.path.suffix != ".pt", entry.path
        serving = native and in_use == entry.version
        try:
            threshold = 1.0 if serving else float(entry.metadata["threshold"])
        except (KeyError, TypeError, ValueError):
            if not native:
                note(f"{path} is not used: its metadata has no number `threshold`")
            continue
        if native:
            model = read_model(path)
            if is_provisional(model):
                try:
                    model = model_to_export(store, domain, None if serving else entry.version)
                except StoreError as error:
                    note(str(error))
                    continue
            path = store.root / "tmp" / f"{folder_name(domain)}-{model.card.version}.pt"
            scale = 1.0 if model.threshold is None else threshold
            export_model(model, path, scale, per_output=old)
        stated = {key: entry.metadata[key] for key in described.keys() & entry.metadata.keys()}
        described |= {"uq_type": "deltaUQ"} | stated
        described |= {"model_path": str(path), "threshold": threshold}
        break
    return described | {"db_label": domain}


def _keys(broker: BrokerConfig) -> dict[str, Any]:
    """The `rmq_config` section, with the keys of both the 2024 and the 2025 library."""
    address = Address.of(broker.url)
    names = {
        "user": address.user,
        "password": address.password,
        "vhost": address.vhost,
        "cert": str(address.certificate or ""),
        "name": "ams",
        **dict.fromkeys(("queue-physics", "outbound-queue"), broker.data_queue),
        **dict.fromkeys(("exchange-training", "exchange"), broker.exchange),
        **dict.fromkeys(("key-training", "routing-key"), broker.routing_key),
    }
    keys = {f"rabbitmq-{key}": value for key, value in names.items()}
    return {"service-host": address.host, "service-port": address.port, **keys}
