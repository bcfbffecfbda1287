"""What kind of file system a folder is on."""

from pathlib import Path

import psutil

_SHARED = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "dvs", "wekafs")


def kind_of(folder: Path) -> str:
    """The type of a folder's file system, such as `ext4` or `lustre`."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = folder.resolve()
    found = (kinds[path] for path in (real, *real.parents) if path in kinds)
    return str(next(found, "an unknown file system"))


def is_shared(kind: str) -> bool:
    """Whether a type of file system is a network one."""
    return kind.removeprefix("fuse.").startswith(_SHARED)
