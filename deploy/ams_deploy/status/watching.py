"""Shows a status again and again."""

import json
import shutil
import sys
import time

from ams.store.archive import Archive
from ams_deploy.display import is_screen
from ams_deploy.status.document import as_json
from ams_deploy.status.facts import State, Status
from ams_deploy.status.limits import limits
from ams_deploy.status.reading import read_status
from ams_deploy.status.wording import as_text, limit_lines
from ams_deploy.streams import unescaped

_SECONDS = 2.0
_WIDTHS = (50, 100)


def width() -> int:
    return max(_WIDTHS[0], min(shutil.get_terminal_size((_WIDTHS[1], 0)).columns, _WIDTHS[1]))


def watch(archive: Archive, run: str | None, *, as_lines: bool) -> None:
    """Until the named run, or one that was seen running, is over and its services have stopped.

    A run that was started by hand is never known to be over.
    """
    followed = run is not None
    while True:
        status = read_status(archive, run)
        followed |= status.running
        over = status.run and status.run.state not in (State.RUNNING, State.QUIET)
        last = followed and over and not any(map(status.serves, status.services))
        if as_lines:
            print(json.dumps(as_json(status)), flush=True)
        elif is_screen(sys.stdout):
            text = as_text(status, width()) if last else _screenful(status)
            unescaped(sys.stdout).write("\x1b[H\x1b[2J")
            print(text, flush=True)
        else:
            print(as_text(status, width()), end="\n\n", flush=True)
        if last:
            return
        time.sleep(_SECONDS)


def _screenful(status: Status) -> str:
    """If it is too long, the middle goes."""
    lines, room = as_text(status, width()).splitlines(), shutil.get_terminal_size().lines - 1
    if len(lines) > room:
        ending = limit_lines(limits(status), width())[: room // 2]
        lines = [*lines[: max(1, room - len(ending) - 1)], "...", *ending]
    return "\n".join(lines)
