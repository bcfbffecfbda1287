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

    Args:
        resource: The kind of memory, an `AMSResourceType`.
        name: What `AMSSetAllocator` and the memory log call it.
        allocate: `allocate(nbytes)` returns an address or an array of bytes, aligned to 8 bytes.
        free: Gets that value back, once nothing refers to the memory.
        priority: Its rank among the allocators of this resource.
    """
    registry.register(Resource.of(resource), Allocator(name, allocate, free, priority))


def AMSSetAllocator(resource: AMSResourceType | int | str, name: str | None) -> None:
    """Use an allocator from the next call on, whatever its priority.

    Args:
        resource: The kind of memory, an `AMSResourceType`.
        name: A registered allocator's name. None undoes the choice.
    """
    registry.choose(Resource.of(resource), name)


def AMSGetAllocatorName(resource: AMSResourceType | int | str) -> str:
    """The name of the allocator in use for the kind of memory `resource`."""
    return registry.in_use[Resource.of(resource)].name


def AMSListAllocators(resource: AMSResourceType | int | str) -> list[str]:
    """The names that `AMSSetAllocator` takes for `resource`, the highest priority first."""
    return registry.names(Resource.of(resource))
