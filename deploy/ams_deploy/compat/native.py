"""Lets the commands of LLNL AMS run the `ams` commands, or parse their options."""

import argparse
from typing import Any


def _native_command(command: str) -> Any:
    import typer

    from ams_deploy.cli import app

    group: Any = typer.main.get_command(app)
    return group.commands[command]


def run_native(name: str, command: str, words: list[str], context: object = None) -> None:
    """Run a command of `ams` under another program name. It exits only if it fails."""
    try:
        _native_command(command)(words, prog_name=name, obj=context)
    except SystemExit as ending:
        if ending.code:
            raise


def native_options(name: str, command: str, words: list[str]) -> argparse.Namespace:
    """Parse arguments as a command of `ams` would. For help or a mistake, print and exit."""
    parser, found = _native_command(command), argparse.Namespace()
    parser.callback = lambda **options: vars(found).update(options)
    try:
        parser(words, prog_name=name)
    except SystemExit as ending:
        if ending.code or not vars(found):
            raise
    return found
