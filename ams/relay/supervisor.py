"""A rank's part in keeping its node's relay alive."""

import logging
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import ams
from ams.relay.config import VARIABLE, RelayConfig
from ams.relay.folder import FileLock, RelayFolder, RelayStatus

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.5
_MAX_BACK_OFF_SECONDS = 30.0
_HEALTHY_SECONDS = 10.0  # a relay that has lived so long did not fail to start


class RelaySupervisor:
    """Joins the node's folder, starts a relay if none runs, and passes on what troubles it."""

    def __init__(self, config: RelayConfig, folder: RelayFolder) -> None:
        self._config, self._folder = config, folder
        self._membership: FileLock | None = None
        self._wanted: list[str] = []
        self._next_check = self._last_start = 0.0
        self._quick_starts = 0
        self._said: set[str] = set()
        self._obstacle = ""

    @property
    def has_joined(self) -> bool:
        return self._membership is not None

    def want(self, domain: str) -> None:
        self._wanted.append(domain)
        if self._membership:
            self._folder.want(domain)

    def ensure_running(self) -> None:
        """Never waits for the relay, and is cheap enough for every tick."""
        if time.monotonic() < self._next_check:
            return
        try:
            if self._join():
                self._next_check = time.monotonic() + _CHECK_SECONDS
                if lock := self._folder.lock_relay():
                    with closing(lock):
                        self._start(lock)
                elif time.monotonic() - self._last_start > _HEALTHY_SECONDS:
                    self._obstacle = ""
        except OSError as error:
            self._next_check = time.monotonic() + _HEALTHY_SECONDS
            self._obstacle = f"cannot start a relay: {error}; set TMPDIR to a folder on this node"

    def status(self) -> RelayStatus:
        """The relay's, or why there is none. Each kind of problem is logged once."""
        status = self._folder.status() if self._membership else RelayStatus()
        if self._obstacle and not status.connected:
            status = RelayStatus(problem=self._obstacle)
        # Without the cause at its end, which changes from one attempt to the next.
        if (kind := status.problem.partition(": ")[0]) and kind not in self._said:
            self._said.add(kind)
            log.warning("%s; trying again", status.problem)
        return status

    def leave(self) -> None:
        if self._membership:
            self._membership.close()
        self._membership, self._next_check = None, float("inf")

    def _join(self) -> bool:
        if self._membership and not self._membership.is_current():  # the folder was cleaned away
            self._membership.close()
            self._membership = None
        if not self._membership:
            self._membership = self._folder.join()
            for domain in self._wanted if self._membership else ():
                self._folder.want(domain)
        return self.has_joined

    def _start(self, lock: FileLock) -> None:
        now = time.monotonic()
        quick = self._last_start and now - self._last_start < _HEALTHY_SECONDS
        self._quick_starts, self._last_start = self._quick_starts + 1 if quick else 0, now
        if self._quick_starts >= 2:
            self._obstacle = f"the relay keeps ending; its log is {self._folder.log}"
            self._next_check = now + min(_MAX_BACK_OFF_SECONDS, self._quick_starts)
        self._folder.write_status(RelayStatus())  # that of a killed relay would mislead
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("AMS_")
        }
        # The program may have found this package through a path that it added itself.
        paths = [str(Path(ams.__file__).parent.parent), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        environment[VARIABLE] = self._config.to_json()
        relay = [sys.executable, "-P", "-m", "ams.relay", str(lock.descriptor)]
        with self._folder.log.open("ab") as output:
            # The shell ends at once, so the relay is no child that the program could wait for.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *relay],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[lock.descriptor],
                start_new_session=True,
            )
