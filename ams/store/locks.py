"""Advisory file locks that keep a store's services and its maintenance apart."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ams.errors import StoreError


@contextmanager
def file_lock(root: Path, role: str, busy: str, *, shared: bool = False) -> Iterator[None]:
    """Hold the lock `locks/ROLE` of a store, or raise `StoreError` with the message `busy`.

    The lock is released when its process dies.
    """
    (root / "locks").mkdir(parents=True, exist_ok=True)
    with (root / "locks" / role).open("a+b") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"{root}: {busy}") from None
        except OSError:
            pass  # some parallel file systems have no locks
        yield
