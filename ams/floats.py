"""Arithmetic on values that may not be finite, in a host that may trap on them."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_LIBM = ctypes.PyDLL(None)  # Python links the maths library; PyDLL keeps the GIL
_Environment = ctypes.c_uint64 * 64  # larger than fenv_t on any platform


@contextmanager
def quiet_floats() -> Iterator[None]:
    """Turn off floating-point traps and NumPy's warnings for this thread, then restore them."""
    saved = _Environment()
    _LIBM.feholdexcept(saved)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _LIBM.fesetenv(saved)
