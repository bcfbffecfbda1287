"""A relay's frames on the disk, while the broker cannot take them."""

import os
from contextlib import suppress
from pathlib import Path

from ams.core import binding


class Spool:
    """The core's spool, which also counts the frames that are taken and not yet confirmed.

    core/csrc/transport/spool.h says how processes take over each other's frames.
    """

    def __init__(self, root: Path) -> None:
        self.root, self._core = root, binding.Spool(os.fsencode(root))
        self._taken: dict[Path, int] = {}  # with their sizes
        self.put, self.adopt = self._core.put, self._core.adopt
        self.heartbeat, self.close = self._core.heartbeat, self._core.close

    def __len__(self) -> int:
        return self._core.waiting()[0] + len(self._taken)

    @property
    def held_bytes(self) -> int:
        return self._core.waiting()[1] + sum(self._taken.values())

    def take(self) -> tuple[Path, bytes] | None:
        """The oldest frame that is waiting. It stays on the disk until `remove`."""
        if not (found := self._core.take()):
            return None
        path, frame = Path(os.fsdecode(found[0])), found[1]
        self._taken[path] = len(frame)
        return path, frame

    def give_back(self, path: Path) -> None:
        """Let a frame that was taken wait again."""
        self._core.give_back(os.fsencode(path), self._taken.pop(path))

    def remove(self, path: Path) -> None:
        """Delete a frame that was taken, now that the broker has it."""
        del self._taken[path]
        with suppress(OSError):
            path.unlink()
