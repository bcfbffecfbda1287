"""What a relay must know, and which ranks share one."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from ams.rabbit.address import Address

# A rank passes the configuration in this variable, since anyone can read a command line.
VARIABLE = "AMS_RELAY"


@dataclass(frozen=True)
class RelayConfig:
    """`spool` is the folder for the namespace's frames while the broker cannot take them."""

    address: Address
    namespace: str
    spool: Path

    @property
    def key(self) -> str:
        """Equal for processes that can share a relay.

        The host's name is part of it because several hosts may share one temporary folder.
        """
        words = [os.uname().nodename, asdict(self.address), self.namespace]
        return hashlib.sha256(json.dumps(words, default=str).encode()).hexdigest()[:32]

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> "RelayConfig":
        data = json.loads(text)
        certificate = data["address"].pop("certificate")
        address = Address(**data["address"], certificate=certificate and Path(certificate))
        return cls(address, data["namespace"], Path(data["spool"]))
