"""The JSON files of LLNL AMS."""

import difflib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ams.errors import InputError

_MAX_BYTES = 1 << 24
_REQUIRED: Any = object()
_KINDS: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


@contextmanager
def document(path: Path) -> Iterator[Any]:
    """A file's JSON. An `InputError` in the block gets the file's name."""
    try:
        yield _parse(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) <= _MAX_BYTES:
            return json.loads(content)
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno} is not JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise InputError("it is not JSON in UTF-8 or UTF-16") from None
    raise InputError(f"it is larger than the limit of {_MAX_BYTES >> 20} MiB")


def nearest(word: object, known: Collection[str], cutoff: float = 0.6) -> str:
    """A hint to follow an error about `word`, or ""."""
    lowered = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), lowered, 1, cutoff)
    return f"; did you mean {lowered[close[0]]!r}?" if close else ""


class Section:
    """A JSON object whose errors name the key. `null` counts as absent."""

    def __init__(self, data: Any, place: str = "") -> None:
        if not isinstance(data, dict):
            raise InputError(f"{place or 'it'} must be a JSON object, but is {type(data).__name__}")
        self._data, self._place = {k: v for k, v in data.items() if v is not None}, place

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def name(self, key: str) -> str:
        return f"{self._place}.{key}" if self._place else key

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        if key not in self._data:
            if default is _REQUIRED:
                close = difflib.get_close_matches(key, self._data, 1, 0.8)
                hint = f"; is {close[0]!r} meant to be it?" if close else ""
                raise InputError(f"{self.name(key)} is missing{hint}")
            return default
        value = self._data[key]
        if kind is int and isinstance(value, float) and value.is_integer():
            return int(value)
        if kind not in (object, type(value)) and (kind, type(value)) != (float, int):
            came = _KINDS[type(value)]
            raise InputError(f"{self.name(key)} must be {_KINDS[kind]}, but is {came}")
        return value

    def choice(self, key: str, known: Collection[str], default: Any = _REQUIRED) -> str:
        """One of `known`, in any case."""
        word: str = self.get(key, str, default)
        found = next((each for each in known if each.lower() == word.strip().lower()), None)
        if found is None and word != default:
            raise InputError(
                f"{self.name(key)} is {word!r}, but must be {', '.join(known)}"
                + nearest(word, known)
            )
        return found or word

    def only(self, known: Collection[str]) -> Self:
        """Refuse any other key."""
        for key in self._data:
            if key not in known:
                raise InputError(f"there is no key {self.name(key)}{nearest(key, known)}")
        return self

    def sections(self, key: str) -> list["Section"]:
        items = enumerate(self.get(key, list, []))
        return [Section(item, f"{self.name(key)}[{place}]") for place, item in items]

    def section(self, key: str) -> "Section":
        """An empty one if the key is absent."""
        return Section(self._data.get(key, {}), self.name(key))
