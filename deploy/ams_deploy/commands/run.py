"""`ams run`."""

from typing import Annotated

import typer

from ams.settings import Mode
from ams_deploy.commands.options import DEFAULT_STORE, StoreOption


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    store: StoreOption = DEFAULT_STORE,
    mode: Annotated[Mode, typer.Option(envvar="AMS_MODE", case_sensitive=False)] = Mode.LEARN,
) -> None:
    """Run a simulation with the services that learn from it, and exit with its code.

    Example: ams run -- python sim.py
    """
    from ams_deploy.launcher import launch

    raise typer.Exit(launch(command, store.absolute(), mode))
