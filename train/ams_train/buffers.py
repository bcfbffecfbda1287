"""Flat, aligned buffers for a network's parameters and its optimiser's state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ams.arrays import Array
from ams.memory.allocators import Resource
from ams.memory.buffer import Buffer
from ams.memory.log import open_memory_log

_ITEM_BYTES = 4  # float32
_LINE_BYTES = 64  # each row of a matrix starts on a cache line
_LINE_ITEMS = _LINE_BYTES // _ITEM_BYTES


@dataclass(frozen=True)
class MatrixSlot:
    """Where one matrix lies in a flat buffer, in items. Its rows are `pitch` apart."""

    offset: int
    shape: tuple[int, int]
    pitch: int

    def view(self, flat: Array) -> Array:
        rows, columns = self.shape
        return flat[self.offset :][: rows * self.pitch].reshape(rows, self.pitch)[:, :columns]


class BufferLayout:
    """The slots of several matrices, one after the other. `nbytes` is a buffer's size."""

    def __init__(self, shapes: Iterable[tuple[int, int]]) -> None:
        self.slots: list[MatrixSlot] = []
        self.items = 0
        for rows, columns in shapes:
            pitch = columns + -columns % _LINE_ITEMS
            self.slots.append(MatrixSlot(self.items, (rows, columns), pitch))
            self.items += rows * pitch
        self.nbytes = self.items * _ITEM_BYTES + _LINE_BYTES


class ParameterBuffers:
    """One zeroed buffer for each variable, all with the same layout.

    `flat` has each buffer as a vector, for elementwise updates. `parts` has the same memory as one
    matrix for each slot.
    """

    def __init__(self, layout: BufferLayout, variables: Sequence[str]) -> None:
        self.flat: dict[str, Array] = {}
        self.parts: dict[str, list[Array]] = {}
        for name in variables:
            data = Buffer(
                Resource.HOST, layout.nbytes, f"training: {name}", open_memory_log()
            ).bytes
            aligned = data[-data.ctypes.data % _LINE_BYTES :][: layout.items * _ITEM_BYTES]
            flat = self.flat[name] = aligned.view(np.float32)
            flat[:] = 0
            self.parts[name] = [slot.view(flat) for slot in layout.slots]
