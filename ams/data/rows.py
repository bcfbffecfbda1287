"""Rows that the physics computed, each with why and at what odds it did."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ams.arrays import Array


class Reason(IntEnum):
    """Why a row went to the physics. The first four are also the kernel's verdicts."""

    ACCEPTED = 0  # in stored rows: an audit
    NOT_FINITE = 1
    NOVEL = 2
    UNCERTAIN = 3
    NO_MODEL = 4
    FAILED_AUDIT = 5
    IMPORTED = 6


PROVENANCE = np.dtype(
    [
        ("call", "<i8"),  # when the call began, in ns since 1970; the rows of a call share it
        ("model", "<u4"),  # the version in use, or 0
        ("probability", "<f4"),  # the chance that this row had of being stored
        ("reason", "u1"),
        ("drawn", "u1"),  # 1 if picked at random from its call, whatever the gate said
    ]
)
_RECORD = struct.Struct("<qIfBB")  # the same


@dataclass(slots=True)
class Rows:
    """`inputs` and `outputs` are `[rows, columns]`; `provenance` has the dtype `PROVENANCE`."""

    inputs: Array
    outputs: Array
    provenance: Array

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: slice | Array) -> "Rows":
        return Rows(self.inputs[index], self.outputs[index], self.provenance[index])

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes + self.outputs.nbytes + self.provenance.nbytes

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        """One or more parts, in order."""
        return cls(
            np.concatenate([part.inputs for part in parts]),
            np.concatenate([part.outputs for part in parts]),
            # As bytes: NumPy joins structured arrays field by field, which is slow for small ones.
            np.frombuffer(
                bytearray().join([part.provenance.tobytes() for part in parts]), PROVENANCE
            ),
        )


def whole_call(count: int, call: int, reason: Reason, model: int = 0) -> Array:
    """The provenance of rows from a call that was stored whole."""
    return np.frombuffer(bytearray(_RECORD.pack(call, model, 1.0, reason, 1)) * count, PROVENANCE)
