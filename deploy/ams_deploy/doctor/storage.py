"""Checks that a store's file system does what the services rely on."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ams.core.binding import write_frame
from ams.files import atomic_write
from ams.store import POSTGRES_FILE
from ams_deploy.doctor.contents import check_contents
from ams_deploy.doctor.result import CheckResult, Severity
from ams_deploy.file_systems import is_shared, kind_of

_ELSEWHERE = "name another folder with --store"
_POSTGRES = "move the catalog to PostgreSQL with `ams store rebuild --catalog URL`"
_IN_MEMORY = ("tmpfs", "ramfs")


def check_store(store: Path) -> Iterator[CheckResult]:
    """Check a store's folder. If it does not exist, check its nearest parent and create nothing."""
    folder = next(path for path in (store, *store.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".ams-doctor-", dir=folder) as scratch:
            locks = _probe(Path(scratch))
    except OSError as error:
        problem = f"cannot keep a store in {folder}: {error.strerror}"
        yield CheckResult(Severity.ERROR, problem, f"mend that, or {_ELSEWHERE}")
        return
    kind, free = kind_of(folder), shutil.disk_usage(folder).free / 2**30
    state = "is writable" if folder == store else "can be created"
    yield CheckResult(Severity.OK, f"{store} {state}, on {kind} with {free:,.1f} GiB free")
    yield from check_file_system(kind, locks=locks, sqlite=not (store / POSTGRES_FILE).exists())
    yield from check_contents(store)


def check_file_system(kind: str, *, locks: bool, sqlite: bool) -> Iterator[CheckResult]:
    if kind in _IN_MEMORY:
        problem = f"{kind} takes the simulation's memory, and loses the models at a restart"
        yield CheckResult(Severity.WARNING, problem, _ELSEWHERE)
    if not locks:
        fix = f"{_ELSEWHERE}, or have it mounted with locks (on Lustre: -o flock)"
        if sqlite:
            yield CheckResult(Severity.ERROR, "it has no file locks, which SQLite needs", fix)
        else:
            yield CheckResult(
                Severity.WARNING, "it has no file locks to keep a second run out", fix
            )
    elif sqlite and is_shared(kind):
        problem = f"on {kind}, the SQLite catalog is safe only while one host writes to it"
        yield CheckResult(Severity.WARNING, problem, f"start services on one host, or {_POSTGRES}")


def _probe(scratch: Path) -> bool:
    """Write as ranks and services do, and say whether files can be locked."""
    write_frame(os.fsencode(scratch), b"")
    atomic_write(scratch / "file", b"ams")
    (scratch / "link").symlink_to("file")
    with (scratch / "file").open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
