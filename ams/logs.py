"""Sets up the `ams` logger from `AMS_LOG_LEVEL`, `AMS_LOG_DIR` and `AMS_LOG_PREFIX`."""

import logging
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ams.core.binding import detect_rank
from ams.escapes import printable_lines

_LEVELS = ("debug", "info", "warning", "error")
_HANDLER_NAME = "ams-environment"

log = logging.getLogger("ams")


class _Escaper(logging.Handler):
    """Escapes the control characters in a record of any `ams` logger, before it is written.

    It is a handler, since a logger's filters do not see the records of its children.
    """

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(TypeError, ValueError):  # the next handler reports a malformed record
            if (escaped := printable_lines(message := record.getMessage())) != message:
                record.msg, record.args = escaped, None
        # As `logging` itself does where it finds no handler.
        alone = log.handlers == [self] and not (log.propagate and logging.root.handlers)
        if alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


log.handlers.insert(0, _Escaper())


def configure_logging() -> None:
    """Apply the environment. With none of it set, logging is left to the application."""
    variables = (os.environ.get(f"AMS_LOG_{name}", "") for name in ("LEVEL", "DIR", "PREFIX"))
    _configure(*variables, detect_rank())


@lru_cache(maxsize=1)
def _configure(level: str, folder: str, prefix: str, rank: int) -> None:
    for old in [handler for handler in log.handlers if handler.name == _HANDLER_NAME]:
        log.removeHandler(old)
        log.setLevel(logging.NOTSET)
        old.close()
    if not (level or folder or prefix):
        return

    host = os.uname().nodename
    handler: logging.Handler = logging.StreamHandler()
    problems = []
    if folder or prefix:
        path = Path(folder) / _file_name(prefix or "ams", host, rank)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(path, encoding="utf-8")
        except OSError as error:
            problems.append(f"cannot write the log to {path}: {error.strerror}")
    word = level.strip().lower() or "warning"
    if word not in _LEVELS:
        problems.append(f"AMS_LOG_LEVEL is {level!r}, but must be {', '.join(_LEVELS)}")
        word = "warning"

    handler.name = _HANDLER_NAME
    handler.setFormatter(
        logging.Formatter(f"[AMS:%(levelname)s:{host}:{rank}:%(process)d] %(asctime)s %(message)s")
    )
    log.addHandler(handler)
    log.setLevel(word.upper())
    for problem in problems:
        log.warning("%s", problem)


def _file_name(prefix: str, host: str, rank: int) -> str:
    name = prefix.replace("<RID>", f".{host}.{rank}").replace("<PID>", f".{host}.{os.getpid()}")
    return f"{name}.log" if name != prefix else f"{prefix}.{host}.{rank}.log"
