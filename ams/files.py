"""Files that appear whole or not at all, and files that only their owner can read."""

import os
from contextlib import suppress
from pathlib import Path

from ams.core import binding

# For a larger write Linux takes huge pages, which a virtual machine can be slow to provide.
_PIECE_BYTES = 1 << 18


def atomic_write(
    path: Path, data: bytes | memoryview, *, durable: bool = True, mode: int = 0o666
) -> None:
    """Write to a hidden name, then rename.

    With `durable`, the file and its name are on the disk when this returns.
    """
    draft = path.with_name(f".{os.urandom(16).hex()}.part")
    try:
        with os.fdopen(_create(draft, mode), "wb") as file:
            for start in range(0, len(data), _PIECE_BYTES):
                file.write(memoryview(data)[start : start + _PIECE_BYTES])
        if durable:
            _sync(draft)
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    if durable:
        _sync(path.parent)


def write_private(path: Path, text: str) -> None:
    """Write a secret, which at no moment anyone but its owner can read."""
    atomic_write(path, text.encode(), mode=0o600)


def private_temporary_folder() -> Path:
    """A folder on this node that only this user can enter."""
    folder = binding.user_folder()
    binding.make_private_folder(os.fsencode(folder))
    return Path(folder)


def has_appeared(path: Path) -> bool:
    """Whether a file that another host writes exists by now.

    NFS remembers for up to a minute that a file was missing, until its folder is read again.
    """
    try:
        return path in path.parent.iterdir()
    except FileNotFoundError:
        return False


def _create(path: Path, mode: int) -> int:
    """The folder is made only if it is missing: on a shared file system each call is slow."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        return os.open(path, flags, mode)
    except OSError:
        path.parent.mkdir(parents=True, exist_ok=True)  # which names the folder if that is at fault
        return os.open(path, flags, mode)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
