"""The `ams` command. Each command imports what it needs when it runs, so that help is quick."""

import sys

import typer

from ams.errors import AMSError
from ams.logs import configure_logging
from ams_deploy.commands import (
    broker,
    config,
    deploy,
    memory,
    messages,
    models,
    orchestrate,
    run,
    services,
    store,
    train,
)

app = typer.Typer(
    help="Learn a simulation's costly routine while it runs, within a stated tolerance.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(deploy.deploy)
app.command()(services.stage)
app.command("import")(services.import_)
app.command()(orchestrate.orchestrate)
app.command()(train.train)
store.app.command()(models.pin)
store.app.command()(models.rollback)
app.add_typer(store.app, name="store")
app.add_typer(broker.app, name="broker")
app.command()(messages.messages)
app.command()(memory.memory)
app.command()(config.config)


def main() -> None:
    configure_logging()
    try:
        app(prog_name="ams")
    except (AMSError, OSError) as error:
        sys.exit(f"ams: {error}")
