"""The functions that libams.so calls by name. Text comes and goes as bytes."""

import ctypes
import itertools
import json
import logging
import math
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ams.arrays import Values, column_spans, join
from ams.compat import allocators, api
from ams.compiled.communicators import from_handle
from ams.data.schema import check_output_names
from ams.data.tolerance import Tolerance
from ams.errors import AMSError, InputError
from ams.executor import process
from ams.executor.callback import Physics
from ams.executor.config import RefusedRows
from ams.executor.layout import TensorBundle
from ams.floats import quiet_floats
from ams.monitor import add_reading as add_reading

log = logging.getLogger(__name__)

_ERROR_INPUT, _ERROR_OTHER = 1, 4
# The members of AMSStats, in order, up to its two lists and its two times.
_COUNTS = (
    *("calls", "rows", "surrogate_rows", "physics_rows"),
    *("no_model", "not_finite", "novel", "uncertain", "recomputed", "bypassed"),
    *("audits", "violations", "sampled_out", "dropped"),
)
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_CellFunction = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


def mark_embedded() -> None:
    """The process belongs to a program that is not Python."""
    process.embedded = True


def explain(error: BaseException) -> tuple[int, bytes]:
    """An exception as a status and a message."""
    text = str(error)
    if not isinstance(error, AMSError):
        log.debug("a call from compiled code failed", exc_info=error)
        text = f"{type(error).__name__}: {text}"
    status = _ERROR_INPUT if isinstance(error, InputError) else _ERROR_OTHER
    return status, text.replace("\0", " ").encode(errors="backslashreplace")


def init() -> None:
    _follow_environment()
    api.AMSInit()


def finalize() -> None:
    api.AMSFinalize()


def register_model(domain: bytes, threshold: float, path: bytes | None, store_data: int) -> int:
    raw = None if math.isnan(threshold) else threshold
    file = os.fsdecode(path) if path else None
    return api.AMSRegisterAbstractModel(_text(domain), raw, file, bool(store_data))


def set_tolerance(model: int, rtol: bytes | None, atol: bytes | None, risk: float) -> None:
    relative, absolute = (np.frombuffer(x).tolist() if x else 0.0 for x in (rtol, atol))
    api.set_tolerance(model, Tolerance.of(relative, absolute, risk))


def set_output_names(model: int, names_json: bytes) -> None:
    api.reconfigure(model, output_names=check_output_names(json.loads(names_json)))


def set_smooth(model: int, smooth: int) -> None:
    api.reconfigure(model, smooth=bool(smooth))


def set_correction(model: int, function: int, args: int) -> None:
    hook = partial(_correct_rows, partial(_CellFunction(function), args)) if function else None
    api.reconfigure(model, correct=hook)


def _correct_rows(
    hook: Callable[[int, int], int], inputs: list[Any], outputs: list[Any]
) -> RefusedRows:
    """Call a compiled hook on each row."""
    x, y = (
        np.ascontiguousarray(join([np.asarray(_on_host(field)) for field in side]), float)
        for side in (inputs, outputs)
    )
    codes = [hook(a.ctypes.data, b.ctypes.data) for a, b in zip(x, y, strict=True)]
    for field, span in column_spans(outputs):
        values = y[:, span].reshape(field.shape)
        with quiet_floats():
            field[...] = values if isinstance(field, np.ndarray) else field.new_tensor(values)
    return RefusedRows(np.flatnonzero(np.array(codes, bool) | ~np.isfinite(y).all(axis=1)).tolist())


def _on_host(field: Any) -> Any:
    return field if isinstance(field, np.ndarray) else field.cpu()


def query_model(domain: bytes) -> int:
    return api.AMSQueryModel(_text(domain))


def create_executor(model: int, process_id: int, world_size: int) -> int:
    _follow_environment()
    return api.AMSCreateExecutor(model, _given(process_id), _given(world_size))


def create_distributed_executor(
    model: int, comm: int, process_id: int, world_size: int, policy: Any
) -> int:
    _follow_environment()
    placement = _given(process_id), _given(world_size)
    return api.AMSCreateDistributedExecutor(model, from_handle(comm), *placement, policy)


def destroy_executor(executor: int) -> None:
    api.AMSDestroyExecutor(executor)


def execute(
    executor: int,
    physics: Physics,
    ins: list[Values],
    inouts: list[Values],
    outs: list[Values],
    row_dims: int,
    device_orders: bytes | None,
) -> None:
    fields = TensorBundle(ins, inouts, outs)
    if device_orders:
        from ams.compiled.device import DeviceCall

        try:
            call = DeviceCall(physics, fields, device_orders.decode())
        except Exception:
            abandon_call(executor)
            raise
        physics, fields = call.physics, call.fields
    api.execute_compiled(executor, physics, fields, row_dims)


def abandon_call(executor: int) -> None:
    """Fail a call whose arguments are unusable. The other ranks of a balanced one wait for it."""
    with suppress(AMSError):
        api.AMSExecute(executor, print)  # no fields


def hold(executor: int, smooth: int) -> None:
    api.runner_of(executor).core.hold(bool(smooth))


def release_hold(executor: int) -> bool:
    return api.runner_of(executor).core.release_hold()


def stats(executor: int) -> bytes:
    found = api.runner_of(executor).stats()
    counts = [*(found[name] for name in _COUNTS), len(found.models), len(found.withdrawn)]
    return struct.pack(f"{len(counts)}q2d", *counts, found.physics_seconds, found.total_seconds)


def counter(executor: int, name: str) -> bytes:
    value = api.runner_of(executor).stats()[name]
    return struct.pack("d", len(value) if isinstance(value, list) else value)


def configure_database(db_type: int, path: bytes) -> None:
    api.AMSConfigureFSDatabase(db_type, os.fsdecode(path))


def database_name(executor: int) -> bytes:
    return os.fsencode(api.AMSGetDatabaseName(executor)) + b"\0"


def register_allocator(
    resource: int, name: bytes, allocate: int, free: int, context: int, priority: int
) -> None:
    take = partial(_Allocate(allocate), context)
    give_back = partial(_Free(free), context) if free else None
    allocators.AMSRegisterAllocator(resource, _text(name), take, give_back, priority)


def set_allocator(resource: int, name: bytes) -> None:
    allocators.AMSSetAllocator(resource, _text(name))


def allocator_name(resource: int) -> bytes:
    return allocators.AMSGetAllocatorName(resource).encode() + b"\0"


def _text(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise InputError(f"a name must be UTF-8, but got {name!r}") from None


def _given(number: int) -> int | None:
    return None if number == -1 else number


def _follow_environment() -> None:
    """`os.environ` is a copy from the interpreter's start, and the host may have called setenv."""
    if not process.embedded:
        return
    entries: Any = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.PyDLL(None), "environ")
    pairs = [entry.partition(b"=") for entry in itertools.takewhile(bool, entries or ())]
    now = {name: value for name, _, value in pairs if name.startswith(b"AMS_")}
    for name in [name for name in os.environb if name.startswith(b"AMS_") and name not in now]:
        del os.environb[name]
    os.environb.update(now.items() - os.environb.items())
