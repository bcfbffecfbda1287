"""What `ams run` shows on standard error while the command runs."""

import os
import sys
import time
from contextlib import suppress
from typing import TextIO

from ams.escapes import printable
from ams_deploy.streams import unescaped

_LOG_SECONDS = (5, 60)  # between plain lines: at first, and at most


class Display:
    """Prints progress as plain lines at growing intervals, as suits a log file."""

    def __init__(self) -> None:
        self._interval = float(_LOG_SECONDS[0])
        self._next = time.monotonic() + self._interval

    def say(self, message: str) -> None:
        _write(sys.stderr, f"ams: {message}\n")

    def progress_due(self) -> bool:
        return time.monotonic() >= self._next

    def progress(self, line: str) -> None:
        self.say(printable(line))
        self._next = time.monotonic() + self._interval
        self._interval = min(_LOG_SECONDS[1], 1.3 * self._interval)

    def close(self) -> None:
        """Restore the terminal, if it was changed."""


class TerminalDisplay(Display):
    """A live line in the terminal's last row. The command's own output scrolls above it."""

    def __init__(self) -> None:
        super().__init__()
        self._next = time.monotonic() + 1
        self._height = 0

    def progress(self, line: str) -> None:
        self._next = time.monotonic() + 0.5
        with suppress(OSError, ImportError):
            from rich.cells import set_cell_size

            width, height = os.get_terminal_size(sys.stderr.fileno())
            width, height = width or 80, height or 24
            if height != self._height:  # make room, then keep scrolling out of the last row
                _write_control(f"\x1bD\x1b7\x1b[1;{height - 1}r\x1b8\x1b[1A")
                self._height = height
            line = set_cell_size(f"ams: {printable(line)}", width - 1)
            _write_control(f"\x1b7\x1b[{height};1H\x1b[2K{line}\x1b8")

    def close(self) -> None:
        if self._height:
            _write_control(f"\x1b7\x1b[r\x1b[{self._height};1H\x1b[2K\x1b8")
            self._height = 0


def is_screen(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def open_display() -> Display:
    return TerminalDisplay() if is_screen(sys.stderr) else Display()


def _write_control(sequence: str) -> None:
    _write(unescaped(sys.stderr), sequence)


def _write(stream: TextIO, text: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal must not stop the run
        stream.write(text)
        stream.flush()
