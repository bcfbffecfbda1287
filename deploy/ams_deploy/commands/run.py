"""`ams run`."""

import os
import signal
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ams.data.names import check_namespace
from ams.settings import Mode
from ams_deploy.commands.options import DEFAULT_STORE, SchedulerOption
from ams_deploy.display import open_display
from ams_orchestrator.schedulers.interface import NOT_FOUND, why_not_runnable


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    store: Annotated[
        Path,
        typer.Option(envvar="AMS_STORE", metavar="DIR", readable=False, help="The store's folder."),
    ] = DEFAULT_STORE,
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
    scheduler: SchedulerOption = None,
) -> None:
    """Run a simulation with the services that learn from it, and exit with its code.

    Example: ams run -- python sim.py
    """
    display = open_display()
    if problem := why_not_runnable(command[0], Path(), os.environ):
        display.say(f"cannot run {command[0]}: {problem}{_hint(command[0])}")
        raise typer.Exit(127 if problem == NOT_FOUND else 126)  # as a shell would
    try:
        from ams_deploy.launcher import launch
        from ams_deploy.plan import RunSettings, plan_command
        from ams_deploy.simulation import NotExecutable
    except Exception as error:
        display.say(f"the command runs without the services, which do not load: {error}")
        _exec(command, {"AMS_STORE": str(store.absolute()), "AMS_MODE": mode, "AMS_BROKER": ""})
    settings = RunSettings(store.absolute(), mode, broker, namespace and check_namespace(namespace))
    try:
        code = launch(plan_command(command, settings, scheduler, display.say), display)
    except NotExecutable as error:
        display.say(f"cannot run {command[0]}: {error}; a script needs a valid `#!` line")
        code = 126
    raise typer.Exit(code)


def _exec(command: list[str], environment: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, os.environ | environment)


def _hint(program: str) -> str:
    if not Path(program).is_file():
        return ""
    if program.endswith(".py"):
        return f"; did you mean `python {program}`?"
    return "" if os.sep in program else f"; did you mean `./{program}`?"
