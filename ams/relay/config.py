"""What a relay must know."""

import os
from dataclasses import dataclass
from pathlib import Path

from ams.core import binding
from ams.rabbit.address import Address


@dataclass(frozen=True)
class RelayConfig:
    """A relay's broker and namespace, its spool, and the folder in which it meets its ranks."""

    address: Address
    namespace: str
    spool: Path
    folder: Path

    @classmethod
    def of(cls, broker: str, namespace: str, spool_root: Path) -> "RelayConfig":
        """`broker` is a URL or a credentials file, as in `AMS_BROKER`."""
        address = Address.of(broker)
        address.check()
        folder = binding.relay_folder(os.fsencode(broker), namespace.encode())
        return cls(address, namespace, spool_root / namespace, Path(folder))
