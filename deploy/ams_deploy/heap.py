"""Tunes the C library's allocator for a process that fills and frees large buffers all the time."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 128 << 20
_LARGEST_BYTES = 32 << 20  # the most that glibc allows


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's memory, which the next batch would fault in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BYTES)
