"""How every installed command ends when it cannot go on."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ams.errors import AMSError
from ams.logs import configure_logging


@contextmanager
def plain_failures() -> Iterator[None]:
    """An expected failure is one line and the code 1. Ctrl-C and a closed pipe are silent."""
    configure_logging()
    try:
        try:
            yield
        finally:
            _flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(1)
    except (AMSError, OSError) as error:
        sys.exit(f"ams: {in_words(error)}")


def in_words(error: Exception) -> str:
    """Without the system's error number."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    path = error.filename2 or error.filename
    return f"{path}: {error.strerror}" if path else error.strerror


def _flush() -> None:
    """Output that cannot be written is dropped, or Python would complain of it again at exit."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
