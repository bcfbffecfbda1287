"""The standard streams of a command."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from ams.escapes import printable_lines


class _EscapingStream:
    """A stream that writes control characters, and any that the locale lacks, as escapes."""

    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def write(self, text: str) -> int:
        encoding = self.unescaped.encoding or "utf-8"
        escaped = printable_lines(text).encode(encoding, "backslashreplace")
        self.unescaped.write(escaped.decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextmanager
def safe_streams() -> Iterator[None]:
    """Escape all output. Output to a stream that was closed at the start is dropped."""
    with ExitStack() as stack:
        # Opening /dev/null also occupies a closed descriptor, which a file of the store would get
        # otherwise.
        _, out, err = (
            stream or stack.enter_context(open(os.devnull, "r+"))  # noqa: PTH123
            for stream in (sys.stdin, sys.stdout, sys.stderr)
        )
        stack.callback(_flush, err, must=False)
        stack.callback(_flush, out, must=True)
        stack.enter_context(redirect_stdout(cast(TextIO, _EscapingStream(out))))
        stack.enter_context(redirect_stderr(cast(TextIO, _EscapingStream(err))))
        yield


def unescaped(stream: TextIO) -> TextIO:
    """The underlying stream, for the command's own terminal control sequences."""
    return stream.unescaped if isinstance(stream, _EscapingStream) else stream


def print_for_shell(text: str) -> None:
    """Print paths as they are, for `$(...)`, unless they go to a terminal."""
    if sys.stdout.isatty():
        print(text)
    else:
        sys.stdout.buffer.write(os.fsencode(f"{text}\n"))


def note(text: str) -> None:
    print(f"ams: {text}", file=sys.stderr)


def _flush(stream: TextIO, *, must: bool) -> None:
    """Flush a stream. On failure drop its output, or Python would retry and exit with 120."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if must:
            raise
