"""The relay that a rank starts. Its argument is the descriptor of the lock that it inherits."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress

from ams.relay.config import VARIABLE, RelayConfig
from ams.relay.folder import RelayFolder
from ams.relay.server import Lifetime, Relay


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # a scheduler sends these to a whole job
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the rank's thread may have blocked some
    with suppress(OSError):  # the rank may be bound to one core, which it keeps busy
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    config = RelayConfig.from_json(os.environ[VARIABLE])
    folder = RelayFolder(config.key)
    lock = folder.adopt_relay_lock(int(sys.argv[1]))
    Relay(config, folder, lock).run(stop, Lifetime.WHILE_RANKS_RUN)


main()
