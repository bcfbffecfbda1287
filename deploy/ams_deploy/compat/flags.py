"""What the commands of LLNL AMS share. They use argparse, as their users' own options do."""

import argparse
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from ams.errors import InputError
from ams_deploy.failures import plain_failures
from ams_deploy.streams import note

Main = Callable[[list[str]], int | None]


def program(main: Main) -> Callable[[], None]:
    """An installed command, on which an expected failure is one line and the code 1."""

    @wraps(main)
    def run() -> None:
        with plain_failures():
            sys.exit(main(sys.argv[1:]))

    return run


class Parser(argparse.ArgumentParser):
    def __init__(self, example: str = "", **options: Any) -> None:
        super().__init__(
            **options,
            epilog=example and f"Example: {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def gone(self, *flags: str, instead: str, value: bool = True, fatal: bool = False) -> None:
        """A flag that has no meaning here. Unless it is `fatal`, the command goes on."""

        class Gone(argparse.Action):
            def __call__(self, _: Any, __: Any, ___: Any, flag: str | None = None) -> None:
                if fatal:
                    raise InputError(f"{flag} has no meaning here; {instead}")
                note(f"{flag} is ignored; {instead}")

        self.add_argument(*flags, action=Gone, nargs=None if value else 0, help=argparse.SUPPRESS)
