"""The `ams` command. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
from typing import Annotated

import typer

from ams_deploy.commands import (
    broker,
    config,
    deploy,
    doctor,
    memory,
    messages,
    models,
    orchestrate,
    relay,
    run,
    services,
    status,
    store,
    train,
)
from ams_deploy.failures import exit_on_error

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(deploy.deploy)
app.command()(status.status)
app.command()(status.report)
app.command()(services.stage)
app.command("import")(services.import_)
app.command()(orchestrate.orchestrate)
app.command()(train.train)
store.app.command()(models.pin)
store.app.command()(models.rollback)
app.add_typer(store.app, name="store")
app.add_typer(broker.app, name="broker")
app.command()(relay.relay)
app.command()(messages.messages)
app.command()(memory.memory)
app.command()(config.config)
app.command()(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ams {version('ams-surrogate')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show it and exit."),
    ] = False,
) -> None:
    """Learn a simulation's costly routine while it runs, within a stated tolerance.

    Example: ams run -- python sim.py
    """


def main() -> None:
    # A command loads many libraries and may end soon after. Looking for cycles among their objects
    # would take a tenth of a second at its start, and as long again at its exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    with exit_on_error():
        app(prog_name="ams")
