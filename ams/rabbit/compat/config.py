"""Reads a broker's settings from an LLNL AMS credentials file or `rmq_config` section."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from ams.data.names import check_namespace, folder_name
from ams.errors import InputError
from ams.settings import DEFAULT_NAMESPACE


def is_llnl_config(data: Any) -> bool:
    """Whether parsed JSON has the keys with which LLNL AMS describes a broker."""
    return isinstance(data, dict) and any(
        re.match("(service|rabbitmq)[-_]", str(key)) for key in data
    )


def namespace_of(queue: str) -> str:
    """The namespace for a data queue. LLNL AMS separates its runs by that queue's name."""
    try:
        return check_namespace(queue or DEFAULT_NAMESPACE)
    except InputError:
        return folder_name(queue)


@dataclass(frozen=True)
class BrokerConfig:
    """A broker's URL, with the queues and the exchange that LLNL AMS uses on it.

    A name that the file does not give is "".
    """

    url: str = field(repr=False)
    data_queue: str
    submit_queue: str
    status_queue: str
    exchange: str
    routing_key: str

    @classmethod
    def of(cls, data: Any, folder: Path) -> "BrokerConfig":
        """Parse the keys of the 2024 or the 2025 library. Paths are relative to `folder`."""
        if not isinstance(data, dict):
            raise InputError("a broker's description must be a JSON object")
        keys = {key.replace("_", "-"): value for key, value in data.items()}

        def text(*names: str, required: bool = False) -> str:
            name = next((name for name in names if keys.get(name)), names[0])
            if required and name not in keys:
                raise InputError(f"the key {name!r} is missing")
            if type(value := keys.get(name) or "") not in (str, int, float):
                raise InputError(f"{name!r} must be a string, but is {type(value).__name__}")
            return str(value)

        host, port = (text(f"service-{key}", required=True).strip() for key in ("host", "port"))
        user, password, vhost = (
            quote(text(f"rabbitmq-{key}", required=True), safe="")
            for key in ("user", "password", "vhost")
        )
        port = port.removesuffix(".0")
        if not (port.isdecimal() and 0 < int(port) < 1 << 16):
            raise InputError(f"'service-port' must be a port's number, but is {port!r}")
        if not re.fullmatch(r"[\w.:-]+", host):
            raise InputError("'service-host' must be a host's name or address")
        url = f"://{user}:{password}@{f'[{host}]' if ':' in host else host}:{port}/{vhost}"
        if certificate := text("rabbitmq-cert"):
            # LLNL AMS does not check the host name, and its certificates seldom have it.
            found = next((p for p in (folder, Path.cwd()) if (p / certificate).exists()), folder)
            options = {"cacertfile": str(found / certificate), "verify": "verify_chain"}
            url = f"s{url}?{urlencode(options)}"
        return cls(
            f"amqp{url}",
            text("rabbitmq-queue-physics", "rabbitmq-outbound-queue"),
            text("rabbitmq-ml-submit-queue"),
            text("rabbitmq-ml-status-queue"),
            text("rabbitmq-exchange", "rabbitmq-exchange-training"),
            text("rabbitmq-routing-key", "rabbitmq-key-training"),
        )
