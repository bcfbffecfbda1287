"""Argument parsing for the LLNL AMS commands. They use argparse, as their user actions do."""

import argparse
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from ams.errors import InputError
from ams_deploy.failures import exit_on_error
from ams_deploy.streams import note

Main = Callable[[list[str]], int | None]


def entry_point(main: Main) -> Callable[[], None]:
    """Make `main(arguments)` a console script that reports an expected failure in one line."""

    @wraps(main)
    def run() -> None:
        with exit_on_error():
            sys.exit(main(sys.argv[1:]))

    return run


class LlnlParser(argparse.ArgumentParser):
    """An argparse parser with an example in its help, and with support for obsolete flags."""

    def __init__(self, example: str = "", **options: Any) -> None:
        super().__init__(
            **options,
            epilog=example and f"Example: {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def obsolete(self, *flags: str, instead: str, value: bool = True, fatal: bool = False) -> None:
        """Accept a flag that has no meaning here. It gives a warning, or if `fatal` an error."""

        class Obsolete(argparse.Action):
            """The action of an obsolete flag."""

            def __call__(self, _: Any, __: Any, ___: Any, flag: str | None = None) -> None:
                if fatal:
                    raise InputError(f"{flag} has no meaning here; {instead}")
                note(f"{flag} is ignored; {instead}")

        self.add_argument(
            *flags, action=Obsolete, nargs=None if value else 0, help=argparse.SUPPRESS
        )
