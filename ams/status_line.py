"""One line of progress inside a user's process: in a notebook, on a terminal, or in a log."""

import html
import sys
import time
from typing import Any, Self

from ams.escapes import printable_lines

_LOG_SECONDS = 10.0


def as_html(text: str) -> str:
    return f"<pre>{html.escape(printable_lines(text))}</pre>"


def _bundle(text: str) -> dict[str, str]:
    return {"text/plain": printable_lines(text), "text/html": as_html(text)}


class StatusLine:
    """Shows the latest text in one place. Any one thread at a time may write to it.

    Args:
        overwrites: Whether it may take a terminal's current line, which suits it only while the
            program prints nothing itself. Otherwise it writes a line now and then.
    """

    def __init__(self, *, overwrites: bool = True) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self._display: Any = None
        if hasattr(shell, "kernel"):
            self._display = sys.modules["IPython"].display.display(
                _bundle(""), raw=True, display_id=True
            )
        self._overwrites = overwrites and sys.stderr.isatty()
        self._next_line, self._width = time.monotonic() + _LOG_SECONDS, 0

    @property
    def in_notebook(self) -> bool:
        return self._display is not None

    def show(self, text: str) -> None:
        if self._display:
            self._display.update(_bundle(text), raw=True)
        elif self._overwrites:
            print(f"\r{printable_lines(text):<{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(text)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOG_SECONDS
            print(printable_lines(text), file=sys.stderr)

    def finish(self, text: str) -> None:
        """Show a text that stays."""
        self._next_line = 0
        self.show(text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._width:
            print(file=sys.stderr)
