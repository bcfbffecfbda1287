"""Training's memory, planned before it is allocated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.memory.allocators import Resource
from ams.memory.buffer import Buffer
from ams.memory.log import open_memory_log

_ITEM_BYTES = 4  # float32
_LINE_BYTES = 64  # each row of a claim starts on a cache line
_LINE_ITEMS = _LINE_BYTES // _ITEM_BYTES


@dataclass(frozen=True)
class Claim:
    """The place of one matrix, in items. Its rows are `pitch` apart."""

    offset: int
    shape: tuple[int, int]
    pitch: int

    def view(self, flat: Array) -> Array:
        rows, columns = self.shape
        return flat[self.offset :][: rows * self.pitch].reshape(rows, self.pitch)[:, :columns]


class Plan:
    """Parameters claim offsets in turn. `nbytes` is what one buffer for all of them takes."""

    def __init__(self, shapes: Iterable[tuple[int, int]]) -> None:
        self.claims: list[Claim] = []
        self.items = 0
        for rows, columns in shapes:
            pitch = columns + -columns % _LINE_ITEMS
            self.claims.append(Claim(self.items, (rows, columns), pitch))
            self.items += rows * pitch
        self.nbytes = self.items * _ITEM_BYTES + _LINE_BYTES


class Arena:
    """A buffer of zeros for each variable, all with one plan's offsets.

    So an elementwise step is one operation on `flat`, and `parts` are the same memory by claim.
    """

    def __init__(self, plan: Plan, variables: Sequence[str]) -> None:
        self.flat: dict[str, Array] = {}
        self.parts: dict[str, list[Array]] = {}
        for name in variables:
            data = Buffer(Resource.HOST, plan.nbytes, f"training: {name}", open_memory_log()).bytes
            aligned = data[-data.ctypes.data % _LINE_BYTES :][: plan.items * _ITEM_BYTES]
            flat = self.flat[name] = aligned.view(np.float32)
            flat[:] = 0
            self.parts[name] = [claim.view(flat) for claim in plan.claims]
