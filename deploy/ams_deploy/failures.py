"""Turns the expected failures of every installed command into one line and an exit code."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ams.errors import AMSError
from ams.escapes import printable, printable_lines
from ams.logs import configure_logging
from ams_deploy.streams import safe_streams


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with one line and code 1 on an expected error; silently on Ctrl-C or a closed pipe."""
    configure_logging()
    try:
        with safe_streams():
            yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(1)
    except (AMSError, OSError, UnicodeEncodeError) as error:
        sys.exit(f"ams: {printable_lines(error_text(error))}")


def error_text(error: Exception) -> str:
    """An error's message for the user, without the system's error number."""
    if isinstance(error, UnicodeEncodeError):
        return f"this locale cannot spell {error.object[:200]!a}; set LC_ALL=C.UTF-8"
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    path = error.filename2 or error.filename
    return f"{printable(str(path))}: {error.strerror}" if path else error.strerror
