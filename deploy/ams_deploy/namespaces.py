"""The namespace under which a store's rows pass through a broker."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

from ams.data.names import check_namespace
from ams.files import atomic_write

_RECORD = "namespace"


def derived_namespace(store: Path) -> str:
    """A store's default namespace. A copy of the store, or a new one at its path, gets another."""
    with suppress(FileExistsError):
        (store / "identity").symlink_to(uuid.uuid4().hex)  # written and claimed in one step
    identity = os.fsencode((store / "identity").readlink()) + os.fsencode(store.resolve())
    return f"store-{hashlib.sha256(identity).hexdigest()[:16]}"


def record_namespace(store: Path, namespace: str) -> None:
    """Record the namespace as a hint for `ams messages`. A failure to write it is ignored."""
    with suppress(OSError):
        atomic_write(store / _RECORD, namespace.encode(), durable=False)


def recorded_namespace(store: Path) -> str | None:
    """The namespace of the store's last run or stager that had a broker."""
    try:
        return check_namespace((store / _RECORD).read_bytes().decode(errors="replace"))
    except (FileNotFoundError, NotADirectoryError):
        return None
