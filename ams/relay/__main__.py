"""The relay that a rank starts. Its argument is its folder, and it inherits that folder's lock."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ams.errors import InputError
from ams.relay.config import RelayConfig
from ams.relay.folder import RelayFolder, RelayStatus
from ams.relay.server import Lifetime, Relay
from ams.settings import Settings

_LOCK_DESCRIPTOR = 3  # as core/csrc/transport/relay.c passes it


def main() -> None:
    os.closerange(_LOCK_DESCRIPTOR + 1, os.sysconf("SC_OPEN_MAX"))  # the simulation's own files
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # a scheduler sends these to a whole job
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the rank's thread may have blocked some
    with suppress(OSError):  # the rank may be bound to one core, which it keeps busy
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)

    settings, folder = Settings.from_environment(), RelayFolder(Path(sys.argv[1]))
    try:
        config = RelayConfig.of(settings.broker, settings.namespace, settings.spool)
    except InputError as error:  # which a compiled rank has not checked
        folder.write_status(RelayStatus(problem=f"the broker's address is unusable: {error}"))
        sys.exit(str(error))
    lock = folder.adopt_relay_lock(_LOCK_DESCRIPTOR)
    Relay(replace(config, folder=folder.path), lock).run(stop, Lifetime.WHILE_RANKS_RUN)


main()
