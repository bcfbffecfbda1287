"""Adapts a function whose arrays are `[..., rows]` to calls that have their rows first."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ams.executor.output_spec import constructor, unpack


def _rotated(value: Any, steps: int) -> Any:
    """An array with its last `steps` axes moved to the front, or its first ones to the back."""
    ndim = getattr(value, "ndim", 0)
    if ndim <= abs(steps) or not hasattr(value, "swapaxes"):
        return value
    for _ in range(steps % ndim):  # with `swapaxes`, which NumPy, torch and JAX all have
        for axis in range(ndim - 1, 0, -1):
            value = value.swapaxes(axis, axis - 1)
    return value


def _map_result(function: Callable[[Any], Any], result: Any) -> Any:
    container, items = unpack(result)
    return constructor(container)(list(map(function, items))) if container else function(result)


def _in_c_order(value: Any) -> Any:
    return np.ascontiguousarray(value) if type(value) is np.ndarray and value.ndim > 1 else value


class RowsLast:
    """The user's function, as one that takes and returns its rows first."""

    def __init__(self, function: Callable[..., Any], row_dims: int) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._row_dims = function, row_dims
        # For each shape of a row: whether the caller last gave it in Fortran's order. Packed rows
        # are in that order already. Others are copied, since the function may rely on its order.
        self._in_fortran_order: dict[tuple[int, ...], bool] = {}

    def to_rows_first(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The caller's arguments, as views with their rows first."""
        for x in (*args, *kwargs.values()):
            if type(x) is np.ndarray:
                self._in_fortran_order[x.shape[: -self._row_dims]] = np.isfortran(x)
        turn = functools.partial(_rotated, steps=self._row_dims)
        return tuple(map(turn, args)), {key: turn(x) for key, x in kwargs.items()}

    def to_rows_last(self, result: Any) -> Any:
        """A result with its rows first, as the caller expects it."""
        return _map_result(lambda x: _in_c_order(_rotated(x, -self._row_dims)), result)

    def _in_callers_order(self, view: Any) -> Any:
        as_it_is = type(view) is not np.ndarray or self._in_fortran_order.get(view.shape[:-1])
        return view if as_it_is else _in_c_order(view)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[int | str, Any] = dict(enumerate(args)) | kwargs
        views = {key: _rotated(x, -1) for key, x in given.items()}
        seen = {key: self._in_callers_order(x) for key, x in views.items()}
        result = self._function(
            *(seen[i] for i in range(len(args))), **{key: seen[key] for key in kwargs}
        )
        for key, view in views.items():  # so that a write into an argument is not lost
            if seen[key] is not view and not np.array_equal(seen[key], view, equal_nan=True):
                view[...] = seen[key]
        return _map_result(lambda x: _rotated(x, 1), result)
