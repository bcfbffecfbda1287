"""Keeps the queues of a run's broker on its node while the run lasts.

RabbitMQ advises against a data folder on a network file system. So `queues` in the broker's folder
becomes a link to the node's temporary folder, and the data comes back when the broker stops. After
a kill the link stays, and the next run on that node goes on with the data.
"""

import hashlib
import os
import shutil
import socket
from pathlib import Path

from ams.files import private_temporary_folder
from ams_deploy.broker.setup import DATA_FOLDER


def move_to_node(folder: Path) -> None:
    """Move the broker's data to this node's disk. A kill at any step leaves one whole copy."""
    link, local = folder / DATA_FOLDER, _local_path(folder)
    if link.is_symlink() and link.exists():
        return
    if link.is_symlink():  # the node's temporary folder has been wiped
        link.unlink()
    elif link.exists():
        shutil.rmtree(local, ignore_errors=True)
        shutil.copytree(link, local)
        shutil.rmtree(link.rename(folder / f".{os.urandom(8).hex()}"))
    local.mkdir(exist_ok=True)
    link.symlink_to(local)


def move_back(folder: Path) -> None:
    """Move the data back into the broker's folder. The broker must be stopped."""
    link, draft = folder / DATA_FOLDER, folder / f".{DATA_FOLDER}.part"
    if link.is_symlink() and link.exists():
        local = link.readlink()
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(local, draft)
        link.unlink()
        draft.rename(link)
        shutil.rmtree(local)


def stranded_on(folder: Path) -> str | None:
    """The other host on which a killed run has left this broker's data, if any."""
    link = folder / DATA_FOLDER
    host = link.readlink().name.partition("@")[2] if link.is_symlink() else ""
    return host if host not in ("", socket.gethostname()) else None


def _local_path(folder: Path) -> Path:
    key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    return private_temporary_folder() / f"broker-{key}@{socket.gethostname()}"
