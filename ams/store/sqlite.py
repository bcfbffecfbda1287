"""Connections to an SQLite catalog on a file system whose locks may not span hosts.

If SQLite finds a journal but cannot see its lock, it assumes a crash and rolls the journal back. A
reader on another host would thus undo a commit in progress, so readers open the file read-only.
"""

import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

_LOCK_WAIT_SECONDS = 60


def create(path: Path) -> None:
    """Make an empty catalog if there is none. SQLite would give it 0644, whatever the umask."""
    with suppress(FileExistsError):
        path.touch(exist_ok=False)


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """Connect in `mode` "ro" or "rw", neither of which creates a missing file. Autocommit."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, _LOCK_WAIT_SECONDS, isolation_level=None, uri=True)


def begin_reading(path: Path) -> sqlite3.Connection:
    """A connection, inside a transaction, that sees the last commit and changes no file."""
    while True:
        connection = connect(path, "ro")
        try:
            connection.execute("BEGIN")
            connection.execute("PRAGMA schema_version")  # the first read looks for a journal
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
                raise
        else:
            return connection
        if snapshot := _rolled_back_copy(path):
            return snapshot


def _rolled_back_copy(path: Path) -> sqlite3.Connection | None:
    """A copy of the last committed state, in memory. None if the journal changed meanwhile."""
    journal = path.with_name(f"{path.name}-journal")
    with tempfile.TemporaryDirectory() as folder, suppress(FileNotFoundError):
        copy, pages = Path(folder, path.name), journal.read_bytes()
        # `cat` makes the copy, since closing the file in this process would release the POSIX locks
        # of its other threads.
        with copy.open("wb") as sink:
            done = subprocess.run(["cat", path.absolute()], stdout=sink, stderr=subprocess.PIPE)
        if done.returncode:
            raise sqlite3.OperationalError(f"cannot copy it to {folder}: {done.stderr!r}")
        if journal.read_bytes() == pages:
            Path(folder, journal.name).write_bytes(pages)
            snapshot = sqlite3.connect(":memory:")
            with closing(connect(copy, "rw")) as source:
                source.backup(snapshot)
            return snapshot
    return None
