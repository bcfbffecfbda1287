"""`ams messages`."""

import json
import math
import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty, Full, Queue
from typing import Annotated, Any

import typer

from ams.data.names import check_namespace
from ams.errors import InputError
from ams.settings import DEFAULT_NAMESPACE
from ams_deploy.commands.options import DEFAULT_STORE, BrokerOption, existing_store, signal_event
from ams_deploy.streams import note


def messages(
    broker: BrokerOption = None,
    store: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Listen to its run, on its private broker by default."),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(envvar="AMS_NAMESPACE", metavar="NAME", help="Default: the store's."),
    ] = None,
    domain: Annotated[list[str] | None, typer.Option(help="Show only these.")] = None,
    rank: Annotated[list[int] | None, typer.Option(help="Show only these.")] = None,
    kind: Annotated[
        list[str] | None, typer.Option(help="rows, report, model, control or unreadable.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object on each line.")] = False,
    rates: Annotated[
        float | None, typer.Option(min=0.1, metavar="SECONDS", help="Only rates, this often.")
    ] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
) -> None:
    """Show copies of the messages that pass through a broker, and at the end their rates.

    Example: ams messages --broker ams-broker/credentials.json --domain eos
    """
    stop = signal_event(signal.SIGTERM, signal.SIGINT)
    from ams.rabbit.address import Address
    from ams.rabbit.control import Listener
    from ams.rabbit.topology import Topology
    from ams_deploy.broker.printer import KINDS, Rates, as_text, describe

    if unknown := set(kind or ()) - set(KINDS):
        raise InputError(f"--kind is {min(unknown)!r}, but must be {', '.join(KINDS)}")
    broker, namespace = _where_to_listen(store, broker, namespace)
    filters: dict[str, list[Any] | None] = {"domain": domain, "rank": rank, "kind": kind}
    records: Queue[dict[str, Any]] = Queue(10_000)

    def on_message(key: str, body: bytes) -> None:
        with suppress(Full):
            for record in describe(key, body):
                if all(record.get(name) in wanted for name, wanted in filters.items() if wanted):
                    records.put(record, timeout=1)

    def show(record: dict[str, Any]) -> None:
        print(json.dumps(record) if as_json else as_text(record), flush=True)

    with closing(Listener(Address.of(broker), Topology(namespace), "#", on_message)) as listener:
        listener.wait_until_ready(20)
        note(f"listening to the namespace {namespace} on {listener.address}")
        total, recent = Rates(), Rates()
        began = since = time.monotonic()
        end = began + (math.inf if seconds is None else seconds)
        while not stop.is_set() and total.totals["messages"] != count and time.monotonic() < end:
            with suppress(Empty):
                record = records.get(timeout=0.05)
                total.add(record)
                recent.add(record)
                if not rates:
                    show(record)
            if rates and (now := time.monotonic()) - since >= rates:
                show(recent.over(now - since))
                recent, since = Rates(), now
        show(total.over(time.monotonic() - began))


def _where_to_listen(
    named: Path | None, broker: str | None, namespace: str | None
) -> tuple[str, str]:
    """The broker and the namespace: as the user gave them, or else those of the store's run."""
    from ams_deploy.broker.private import PrivateBroker
    from ams_deploy.broker.slots import FIRST_FOLDER
    from ams_deploy.namespaces import derived_namespace, recorded_namespace

    store = existing_store(named) if named else Path(os.environ.get("AMS_STORE") or DEFAULT_STORE)
    if not broker or broker == "private":
        credentials = PrivateBroker(store / FIRST_FOLDER).credentials
        if not credentials.exists():
            raise InputError(f"the store {store} has no private broker; name one with --broker")
        broker = str(credentials)
    namespace = namespace or recorded_namespace(store)
    if not namespace:  # a named store has had no run yet, so use the one it will get
        namespace = derived_namespace(store) if named else DEFAULT_NAMESPACE
    return broker, check_namespace(namespace)
