"""The allocators, behind functions in the style of LLNL AMS. They need no `AMSInit`."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from ams.memory.allocators import Allocator, Resource, registry


class AMSResourceType(IntEnum):
    """The kinds of memory."""

    AMS_HOST = Resource.HOST.value
    AMS_DEVICE = Resource.DEVICE.value
    AMS_PINNED = Resource.PINNED.value


def AMSRegisterAllocator(
    resource: AMSResourceType | int | str,
    name: str,
    allocate: Callable[[int], Any],
    free: Callable[[Any], object] | None = None,
    priority: int = 0,
) -> None:
    """Add an allocator. The highest priority is used, and of equals the latest; AMS's own have 0.

    `allocate(nbytes)` returns an address or an array of bytes, aligned to 8 bytes. `free` gets
    the same value back, once nothing refers to the memory.
    """
    registry.register(Resource.of(resource), Allocator(name, allocate, free, priority))


def AMSSetAllocator(resource: AMSResourceType | int | str, name: str | None) -> None:
    """Use an allocator from the next call on, whatever its priority. None undoes the choice."""
    registry.choose(Resource.of(resource), name)


def AMSGetAllocatorName(resource: AMSResourceType | int | str) -> str:
    """The name of the allocator in use."""
    return registry.in_use[Resource.of(resource)].name


def AMSListAllocators(resource: AMSResourceType | int | str) -> list[str]:
    """The names that `AMSSetAllocator` takes, the highest priority first."""
    return registry.names(Resource.of(resource))
