"""`ams run`."""

from typing import Annotated

import typer

from ams.domain.names import check_namespace
from ams.settings import Mode
from ams_deploy.commands.options import DEFAULT_STORE, StoreOption


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    store: StoreOption = DEFAULT_STORE,
    mode: Annotated[Mode, typer.Option(envvar="AMS_MODE", case_sensitive=False)] = Mode.LEARN,
    broker: Annotated[
        str | None,
        typer.Option(
            envvar="AMS_BROKER",
            metavar="URL",
            help="A RabbitMQ URL, a credentials file, or `private` for one of the run's own.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(envvar="AMS_NAMESPACE", metavar="NAME", help="Default: one for the store."),
    ] = None,
) -> None:
    """Run a simulation with the services that learn from it, and exit with its code.

    Example: ams run -- python sim.py
    """
    from ams_deploy.launcher import Plan, launch

    plan = Plan(store.absolute(), mode, broker, namespace and check_namespace(namespace))
    raise typer.Exit(launch(command, plan))
