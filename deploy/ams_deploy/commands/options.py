"""Options that several commands share."""

import json
import os
import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from ams.data.names import check_namespace
from ams.errors import InputError, StoreError
from ams_orchestrator.schedulers.target import SchedulerKind

DEFAULT_STORE = Path("ams-store")

StoreOption = Annotated[
    Path, typer.Option("--store", envvar="AMS_STORE", metavar="DIR", help="The store's folder.")
]

_BROKER = typer.Option(
    "--broker", envvar="AMS_BROKER", metavar="URL", help="A RabbitMQ URL or a credentials file."
)
BrokerOption = Annotated[str | None, _BROKER]
RequiredBroker = Annotated[str, _BROKER]

NamespaceOption = Annotated[
    str,
    typer.Option(
        envvar="AMS_NAMESPACE",
        metavar="NAME",
        callback=check_namespace,
        help="Keeps runs on one broker apart.",
    ),
]

DomainOption = Annotated[str, typer.Option("--domain", metavar="NAME")]

OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", dir_okay=False)]
SchedulerOption = Annotated[
    SchedulerKind | None,
    typer.Option("--scheduler", case_sensitive=False, help="Default: detected."),
]


def existing_store(store: Path) -> Path:
    """The store's path, or `StoreError` if there is no such folder."""
    if not store.is_dir():
        raise StoreError(f"there is no store at {store.absolute()}; name one with --store")
    return store


def outside_store(store: Path, output: Path) -> Path:
    """The path `output`, or `InputError` if it lies among the store's shards or models."""
    kept = (store.resolve() / folder for folder in ("candidates", "data", "models"))
    if any(map(Path(os.path.realpath(output)).is_relative_to, kept)):
        raise InputError(f"{output} is among the store's own files; write it elsewhere")
    return output


def json_object(text: str) -> dict[str, Any]:
    """Parse the value of `--metadata`."""
    try:
        value = json.loads(text)
    except ValueError as error:
        raise InputError(f"--metadata is not JSON: {error}") from None
    if not isinstance(value, dict) or any(key.startswith("ams_") for key in value):
        raise InputError(f"--metadata must be a JSON object with no key like ams_*, but is {text}")
    return value


def signal_event(*signals: signal.Signals) -> threading.Event:
    """Install handlers for the signals, and return the event that they set."""
    event = threading.Event()
    for number in signals:
        signal.signal(number, lambda *_: event.set())
    return event
