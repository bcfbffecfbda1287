"""`ams status --watch`: shows the status periodically."""

import json
import shutil
import sys
import time

from ams.store.writer import StoreWriter
from ams_deploy.display import is_screen
from ams_deploy.status.bottlenecks import find_bottlenecks
from ams_deploy.status.formatting import as_text, bottleneck_lines
from ams_deploy.status.json_output import as_json
from ams_deploy.status.reading import read_status
from ams_deploy.status.records import RunState, StoreStatus
from ams_deploy.streams import unescaped

_SECONDS = 2.0
_WIDTHS = (50, 100)


def width() -> int:
    return max(_WIDTHS[0], min(shutil.get_terminal_size((_WIDTHS[1], 0)).columns, _WIDTHS[1]))


def watch(store: StoreWriter, run: str | None, *, as_lines: bool) -> None:
    """Show the status until the run is over and its services have stopped.

    The run is the named one, or any that was seen running. One without a launcher is never known to
    be over.
    """
    followed = run is not None
    while True:
        status = read_status(store, run)
        followed |= status.running
        over = status.run and status.run.state not in (RunState.RUNNING, RunState.QUIET)
        last = followed and over and not any(map(status.is_serving, status.services))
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


def _screenful(status: StoreStatus) -> str:
    """The status, with its middle cut out if it does not fit the terminal."""
    lines, room = as_text(status, width()).splitlines(), shutil.get_terminal_size().lines - 1
    if len(lines) > room:
        ending = bottleneck_lines(find_bottlenecks(status), width())[: room // 2]
        lines = [*lines[: max(1, room - len(ending) - 1)], "...", *ending]
    return "\n".join(lines)
