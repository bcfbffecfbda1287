"""The launcher of `ams.session()`: `python -m ams_deploy.attached STORE MODE`.

The run's command stands in for the user's process. It prints the run's variables, and ends at a
line or the end of its standard input. Each line of output is a JSON pair of a kind and a value.
"""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from ams.data.names import check_namespace
from ams.settings import Mode
from ams_deploy.display import Display
from ams_deploy.failures import exit_on_error
from ams_deploy.launcher import launch
from ams_deploy.plan import RunSettings, plan_command

_PROGRESS_SECONDS = 1.0
_STAND_IN = """
import json, os, sys
names = {"AMS_STORE", "AMS_MODE", "AMS_RUN", "AMS_BROKER", "AMS_NAMESPACE"} & os.environ.keys()
print(json.dumps(["variables", {name: os.environ[name] for name in names}]), flush=True)
sys.stdin.readline()
"""


class _PipeDisplay(Display):
    """Passes what `ams run` would show to the session."""

    def __init__(self) -> None:
        self._next = time.monotonic() + _PROGRESS_SECONDS

    def say(self, message: str) -> None:
        self._send("message", message)

    def progress(self, line: str) -> None:
        self._send("progress", line)
        self._next = time.monotonic() + _PROGRESS_SECONDS

    def _send(self, kind: str, text: str) -> None:
        with suppress(OSError):  # the user's process may have been killed
            os.write(1, json.dumps([kind, f"ams: {text}"]).encode() + b"\n")


def main() -> None:
    with exit_on_error():
        display, (store, mode) = _PipeDisplay(), sys.argv[1:]
        broker, namespace = (os.environ.get(f"AMS_{name}") for name in ("BROKER", "NAMESPACE"))
        settings = RunSettings(
            Path(store), Mode(mode), broker, namespace and check_namespace(namespace)
        )
        command = [sys.executable, "-I", "-S", "-c", _STAND_IN]
        launch(plan_command(command, settings, None, display.say), display)


if __name__ == "__main__":
    main()
