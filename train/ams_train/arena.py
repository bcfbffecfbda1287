"""Training's memory, planned before it is allocated."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ams.memory.allocators import Resource
from ams.memory.buffer import Buffer
from ams.memory.log import open_memory_log

_ITEM_BYTES = 4  # float32
_LINE_BYTES = 64  # each claim starts on a cache line
_LINE_ITEMS = _LINE_BYTES // _ITEM_BYTES


@dataclass(frozen=True)
class Claim:
    """The place of one parameter, in items."""

    offset: int
    shape: tuple[int, ...]


class Plan:
    """Parameters claim offsets in turn. `nbytes` is what one buffer for all of them takes."""

    def __init__(self, shapes: Iterable[tuple[int, ...]]) -> None:
        self.claims: list[Claim] = []
        self.items = 0
        for shape in shapes:
            self.claims.append(Claim(self.items, shape))
            self.items += math.ceil(math.prod(shape) / _LINE_ITEMS) * _LINE_ITEMS
        self.nbytes = self.items * _ITEM_BYTES + _LINE_BYTES


class Arena:
    """A buffer of zeros for each variable, all with one plan's offsets.

    So an elementwise step is one operation on `flat`, and `parts` are the same memory by claim.
    """

    def __init__(self, plan: Plan, variables: Sequence[str]) -> None:
        self.flat: dict[str, Tensor] = {}
        self.parts: dict[str, list[Tensor]] = {}
        for name in variables:
            data = Buffer(Resource.HOST, plan.nbytes, f"training: {name}", open_memory_log()).bytes
            aligned = data[-data.ctypes.data % _LINE_BYTES :][: plan.items * _ITEM_BYTES]
            flat = self.flat[name] = torch.from_numpy(aligned).view(torch.float32).zero_()
            self.parts[name] = [
                flat[claim.offset :][: math.prod(claim.shape)].view(claim.shape)
                for claim in plan.claims
            ]
