"""How every installed command ends when it cannot go on."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ams.errors import AMSError
from ams.escapes import printable, printable_lines
from ams.logs import configure_logging
from ams_deploy.streams import safe_streams


@contextmanager
def plain_failures() -> Iterator[None]:
    """An expected failure is one line and the code 1. Ctrl-C and a closed pipe are silent."""
    configure_logging()
    try:
        with safe_streams():
            yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(1)
    except (AMSError, OSError, UnicodeEncodeError) as error:
        sys.exit(f"ams: {printable_lines(in_words(error))}")


def in_words(error: Exception) -> str:
    """Without the system's error number."""
    if isinstance(error, UnicodeEncodeError):
        return f"this locale cannot spell {error.object[:200]!a}; set LC_ALL=C.UTF-8"
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    path = error.filename2 or error.filename
    return f"{printable(str(path))}: {error.strerror}" if path else error.strerror
