"""Notices when torch or JAX traces a call, and when JAX compiles. It loads neither library."""

import importlib
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

_COMPILE_EVENTS = (
    "/jax/core/compile/jaxpr_to_mlir_module_duration",
    "/jax/core/compile/backend_compile_duration",
)


class _Compilations(threading.local):
    seconds = 0.0


_compilations = _Compilations()


def holds_tracer(value: object) -> bool:
    """Whether it is a tracer of `jax.jit`, `jax.grad` or `jax.vmap`, or a pytree with one."""
    if jax := sys.modules.get("jax"):
        with suppress(TypeError, ValueError):  # a dict whose keys cannot be sorted is no pytree
            return any(isinstance(x, jax.core.Tracer) for x in jax.tree_util.tree_leaves(value))
    return False


def needs_gradients(values: Iterable[object]) -> bool:
    """Whether torch's autograd is following one of the values."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and any(isinstance(x, torch.Tensor) and x.requires_grad for x in values)
        and bool(torch.is_grad_enabled())
    )


def compile_seconds() -> float:
    """A clock that runs while JAX compiles a function in this thread."""
    if "jax" not in sys.modules:
        return 0.0
    _listen()
    return _compilations.seconds


@cache
def _listen() -> None:
    importlib.import_module("jax.monitoring").register_event_duration_secs_listener(_count)


def _count(event: str, seconds: float, **_: object) -> None:
    if event in _COMPILE_EVENTS:
        _compilations.seconds += seconds
