"""Keeps torch from rounding float32 matrix products to TF32 or bfloat16."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_lock = threading.Lock()
_users = 0
_restore = ExitStack()


@contextmanager
def full_float32() -> Iterator[None]:
    """A model is calibrated at full precision, whatever the application has chosen for itself.

    The setting belongs to the process, so the last thread to leave puts it back.
    """
    global _users
    with _lock:
        if not _users:
            _raise_precision()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


def _raise_precision() -> None:
    backends: Any = torch.backends
    for matmul in (backends.cuda.matmul, backends.mkldnn.matmul):
        if (chosen := matmul.fp32_precision) not in ("none", "ieee"):
            inherited = chosen == backends.fp32_precision
            _restore.callback(setattr, matmul, "fp32_precision", "none" if inherited else chosen)
            matmul.fp32_precision = "ieee"
