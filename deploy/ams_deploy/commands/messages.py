"""`ams messages`."""

import json
import math
import signal
import time
from contextlib import closing, suppress
from queue import Empty, Full, Queue
from typing import Annotated, Any

import typer

from ams.errors import InputError
from ams.settings import DEFAULT_NAMESPACE
from ams_deploy.commands.options import NamespaceOption, RequiredBroker, set_by


def messages(
    broker: RequiredBroker,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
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
    stop = set_by(signal.SIGTERM, signal.SIGINT)
    from ams.rabbit.address import Address
    from ams.rabbit.control import Listener
    from ams.rabbit.topology import Topology
    from ams_deploy.broker.printer import KINDS, Rates, as_text, describe

    if unknown := set(kind or ()) - set(KINDS):
        raise InputError(f"--kind is {min(unknown)!r}, but must be {', '.join(KINDS)}")
    filters: dict[str, list[Any] | None] = {"domain": domain, "rank": rank, "kind": kind}
    records: Queue[dict[str, Any]] = Queue(10_000)

    def hear(key: str, body: bytes) -> None:
        record = describe(key, body)
        if all(record.get(name) in wanted for name, wanted in filters.items() if wanted):
            with suppress(Full):
                records.put(record, timeout=1)

    def show(record: dict[str, Any]) -> None:
        print(json.dumps(record) if as_json else as_text(record), flush=True)

    with closing(Listener(Address.of(broker), Topology(namespace), "#", hear)) as listener:
        listener.wait_until_ready(20)
        typer.echo(f"ams: listening to the namespace {namespace} on {listener.address}", err=True)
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
