"""`ams.AMSMonitor`: timers and counters for a user's own code."""

import functools
import inspect
import threading
from collections.abc import Callable
from numbers import Real
from time import perf_counter
from typing import Any, TypeVar, cast, overload

from ams.core import binding
from ams.errors import InputError
from ams.executor import process
from ams.settings import Settings
from ams.transport.messages import MAX_TAG_LETTERS

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MAX_AMOUNT = 1e15


class AMSMonitor:
    """Times a function or a block, for `ams status` and `ams report`.

    Write `@ams.AMSMonitor("hydro")` or `with ams.AMSMonitor("output"):`. Threads may share a
    monitor, and monitors may nest. With no store and no broker, nothing is recorded.

    Args:
        tag: The timer's name. A decorator without one takes the function's name.
    """

    __slots__ = ("_starts", "_tag")
    _tag: str | None
    _starts: dict[int, list[float]]  # by thread

    @overload
    def __new__(cls, tag: str | None = None) -> "AMSMonitor": ...
    @overload
    def __new__(cls, tag: _Function) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, tag: Any = None) -> Any:
        if callable(tag):  # a decorator without parentheses
            return cls()(tag)
        monitor = super().__new__(cls)
        monitor._tag = tag if tag is None else _checked(tag)
        monitor._starts = {}
        return monitor

    def __call__(self, function: _Function) -> _Function:
        if isinstance(function, type | staticmethod) or not callable(function):
            raise InputError(f"AMSMonitor decorates a function, but got {function!r}")
        tag = self._tag or getattr(function, "__qualname__", "a function")[-MAX_TAG_LETTERS:]
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(
                f"{tag}: a generator does its work after the call; time the loop over it with "
                "`with ams.AMSMonitor(TAG):`"
            )

        def timed(*args: Any, **kwargs: Any) -> Any:
            began = _start()
            try:
                return function(*args, **kwargs)
            finally:
                _stop(tag, began)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            began = _start()
            try:
                return await function(*args, **kwargs)
            finally:
                _stop(tag, began)

        wrapper = awaited if inspect.iscoroutinefunction(function) else timed
        return cast(_Function, functools.wraps(function)(wrapper))

    def __enter__(self) -> "AMSMonitor":
        if self._tag is None:
            raise InputError('a block needs a tag, as in `with ams.AMSMonitor("output"):`')
        began = _start()
        self._starts.setdefault(threading.get_ident(), []).append(began)
        return self

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        if starts := self._starts.get(thread):  # none if a generator has moved to another thread
            assert self._tag
            _stop(self._tag, starts.pop())
            if not starts:
                del self._starts[thread]

    @staticmethod
    def count(tag: str, amount: float = 1) -> None:
        """Add `amount` to the counter named `tag`, such as the iterations of a solver."""
        usable = type(amount) is int or isinstance(amount, Real)
        if not (usable and 0 <= amount <= _MAX_AMOUNT):
            raise InputError(f"{tag}: an amount is a number from 0 to 1e15, but got {amount!r}")
        add_reading(False, _checked(tag), amount)


def _checked(tag: object) -> str:
    if not (isinstance(tag, str) and 0 < len(tag) <= MAX_TAG_LETTERS):
        raise InputError(
            f"a monitor's tag is a string of 1 to {MAX_TAG_LETTERS} characters, "
            f"but got {repr(tag)[:60]}"
        )
    return tag


def _start() -> float:
    _monitors()  # the first use connects, which is not part of the user's time
    return perf_counter()


def _stop(tag: str, began: float) -> None:
    add_reading(True, tag, perf_counter() - began)


def add_reading(is_timer: bool, tag: str, amount: float) -> None:
    """Add seconds to a timer, or else an amount to a counter."""
    if monitors := _monitors():
        monitors.add(is_timer, tag.encode(errors="replace"), amount)


@functools.cache
def _monitors() -> binding.Monitors | None:
    settings = Settings.from_environment()
    if not settings.connects:
        return None
    process.prepare(settings)
    return binding.Monitors(settings.for_core())


process.after_fork.append(_monitors.cache_clear)
