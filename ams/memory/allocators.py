"""Where the process gets its host, pinned and device memory from."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral
from typing import Any

import numpy as np

from ams.core import binding
from ams.errors import InputError


class Resource(IntEnum):
    """The numbers are those of the C header."""

    HOST = 0
    DEVICE = 1
    PINNED = 2

    @classmethod
    def of(cls, value: object) -> "Resource":
        """A resource from its number or its name."""
        for resource in cls:
            if value.upper() == resource.name if isinstance(value, str) else value == resource:
                return resource
        raise InputError(f"a resource is AMS_HOST, AMS_DEVICE or AMS_PINNED, but got {value!r}")


@dataclass(frozen=True, eq=False)
class Allocator:
    """`allocate(nbytes)` gives an address or an array of bytes, and `free` gets that back."""

    name: str
    allocate: Callable[[int], Any]
    free: Callable[[Any], object] | None = None
    priority: int = 0


def _host_bytes(nbytes: int) -> object:
    return np.empty(nbytes, np.uint8)


def _device_bytes(nbytes: int) -> object:
    from ams.tensors.memory import device_bytes

    return device_bytes(nbytes)


def _pinned_bytes(nbytes: int) -> object:
    from ams.tensors.memory import pinned_bytes

    return pinned_bytes(nbytes)


_BUILT_IN = {
    Resource.HOST: Allocator("HOST", _host_bytes),
    Resource.DEVICE: Allocator("DEVICE", _device_bytes),
    Resource.PINNED: Allocator("PINNED", _pinned_bytes),
}


class Registry:
    """The allocators of each resource. `in_use` is replaced, never changed, when a choice is."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every registration and choice."""
        self._known = {resource: [allocator] for resource, allocator in _BUILT_IN.items()}
        self._chosen: dict[Resource, str | None] = {}
        self._decide()

    def register(self, resource: Resource, allocator: Allocator) -> None:
        name = allocator.name
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"an allocator's name must be printable text, but got {name!r}")
        if not (callable(allocator.allocate) and callable(allocator.free or print)):
            raise InputError(f"the allocator {name}: allocate and free must be callable")
        if not isinstance(allocator.priority, Integral):
            raise InputError(
                f"the allocator {name}: priority must be an integer, but got {allocator.priority!r}"
            )
        self._known[resource].insert(0, allocator)
        self._decide()

    def choose(self, resource: Resource, name: str | None) -> None:
        """Use this allocator whatever its priority. None leaves it to the priorities again."""
        if name is not None and name not in (names := self.names(resource)):
            raise InputError(
                f"there is no {resource.name.lower()} allocator named {name!r}; "
                f"there are {', '.join(names)}"
            )
        self._chosen[resource] = name
        self._decide()

    def names(self, resource: Resource) -> list[str]:
        """The highest priority first, and of equals the one registered last."""
        return list(dict.fromkeys(allocator.name for allocator in self._ranked(resource)))

    def _ranked(self, resource: Resource) -> list[Allocator]:
        return sorted(self._known[resource], key=lambda allocator: -allocator.priority)

    def _decide(self) -> None:
        self.in_use = {
            resource: next(
                allocator
                for allocator in self._ranked(resource)
                if self._chosen.get(resource) in (None, allocator.name)
            )
            for resource in Resource
        }
        binding.allocators_changed()


registry = Registry()
