"""`ams relay`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from ams.settings import DEFAULT_NAMESPACE, spool_folder
from ams_deploy.commands.options import NamespaceOption, RequiredBroker, signal_event


def relay(
    broker: RequiredBroker,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    store: Annotated[
        Path | None,
        typer.Option(envvar="AMS_STORE", metavar="DIR", help="The store that holds the spool."),
    ] = None,
    stay: Annotated[
        bool, typer.Option("--stay", help="Run until stopped, not until the last rank has ended.")
    ] = False,
) -> None:
    """Link this node's ranks to the broker. A rank that finds no relay starts one itself.

    Example: ams relay --broker credentials.json
    """
    from ams.logs import configure_logging
    from ams.relay.config import RelayConfig
    from ams.relay.server import Lifetime, serve

    stop = signal_event(signal.SIGINT, signal.SIGTERM)
    configure_logging()
    config = RelayConfig.of(broker, namespace, spool_folder(store))
    lifetime = Lifetime.UNTIL_STOPPED if stay else Lifetime.FROM_FIRST_RANK
    if not serve(config, stop, lifetime) and not stay:
        print("this node has a relay for that broker and namespace already")
