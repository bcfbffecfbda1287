"""Files that appear whole or not at all."""

import os
from pathlib import Path

# For a larger write Linux takes huge pages, which a virtual machine can be slow to provide.
_PIECE_BYTES = 1 << 18


def write_whole(
    path: Path, data: bytes | memoryview, *, durable: bool = True, mode: int = 0o666
) -> None:
    """Write to a hidden name, then rename.

    With `durable`, the file and its name are on the disk when this returns.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(16).hex()}.part")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            for start in range(0, len(data), _PIECE_BYTES):
                file.write(memoryview(data)[start : start + _PIECE_BYTES])
        if durable:
            _sync(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        _sync(path.parent)


def write_private(path: Path, text: str) -> None:
    """Write a secret, which at no moment anyone but its owner can read."""
    write_whole(path, text.encode(), mode=0o600)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
