"""Notices physics that does not write into the arrays that it was given."""

import logging
import operator
from collections.abc import Callable
from functools import cache

import numpy as np

from ams.arrays import Values
from ams.errors import InputError
from ams.executor.array_adapter import adapt_array, has_dlpack
from ams.executor.array_ops import HOST, ArrayOps

log = logging.getLogger(__name__)

Physics = Callable[[list[Values], list[Values], list[Values]], object]


def call_on_plain_arrays(
    physics: Physics, ins: list[Values], inouts: list[Values], outs: list[Values]
) -> None:
    """How the core's native operations call the physics."""
    passed = inouts + outs
    check_callback(physics(ins, inouts, outs), HOST, passed, passed, inouts, outs)


def check_callback(
    result: object,
    ops: ArrayOps,
    outputs: list[Values],
    passed: list[Values],
    inouts: list[Values],
    outs: list[Values],
) -> None:
    """`passed` is what `inouts + outs` held before the physics ran: `outputs`, as it sees them."""
    if result is not None and _is_stray(result, ops, outputs):
        _warn_of_result()
    if all(map(operator.is_, passed, inouts + outs)):
        return
    before = iter(passed)
    for kind, fields in (("inouts", inouts), ("outs", outs)):
        for i, after in enumerate(fields):
            if after is not next(before, after):
                raise InputError(
                    f"the physics replaced {kind}[{i}], but must write into it: "
                    f"{kind}[{i}][...] = result"
                )


def _is_stray(result: object, ops: ArrayOps, outputs: list[Values]) -> bool:
    """Whether it is an array that is no part of the outputs."""
    if not (isinstance(result, np.ndarray) or has_dlpack(result)):
        return False
    try:
        adapter = adapt_array(result)
    except InputError:
        return True
    return adapter.ops is not ops or not any(ops.overlap(adapter.values, x) for x in outputs)


@cache
def _warn_of_result() -> None:
    log.warning("the physics returned an array, which is ignored: it must write into its outputs")
