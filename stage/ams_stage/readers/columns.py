"""Decides which columns of a file are the inputs and which are the outputs."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from ams.errors import FormatError

_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_UNIT = re.compile(r"\s*[\[(].*[\])]$")
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class ColumnSelection:
    """The user's `--inputs`, `--outputs` and `--decimal` for a file.

    Each item is a name, a number from 1, a range, or a comma-separated list of those. A side that
    is left out gets the remaining columns. If both are, the file's own names decide.
    """

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    decimal: str = ""  # a table's decimal mark

    def choose(self, names: Sequence[str]) -> tuple[list[int], list[int]]:
        """The indices of the inputs and of the outputs. A column without a name has ""."""
        if not (self.inputs or self.outputs):
            return _by_convention(names, "input"), _by_convention(names, "output")
        inputs, outputs = (
            [index for word in side for index in _indices(word, names)]
            for side in (self.inputs, self.outputs)
        )
        taken, named = {*inputs, *outputs}, any(names)
        rest = [i for i, name in enumerate(names) if i not in taken and (name or not named)]
        if not (rest or (inputs and outputs)):
            raise FormatError(f"no column is left for the {'outputs' if inputs else 'inputs'}")
        return inputs or rest, outputs or rest

    def mentions(self, names: Sequence[str]) -> int:
        """How many of `names` the selection asks for. This tells a header from a title."""
        words = [*self.inputs, *self.outputs]
        if not words:
            return sum(
                bool(re.fullmatch(r"(in|out)put(s|\d+)", _normalised(name))) for name in names
            )
        parts = [part.strip() for word in words for part in (word, *word.split(","))]
        wanted = {_normalised(part) for part in parts if not _SPAN.fullmatch(part)} - {""}
        return sum(
            not wanted.isdisjoint({_normalised(name), _without_unit(name)}) for name in names
        )


def _normalised(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _without_unit(name: str) -> str:
    return _normalised(_UNIT.sub("", name))


def _describe(names: Sequence[str]) -> str:
    if not any(names):
        return f"{len(names)} columns without names" if names else "nothing"
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(ascii(name)[1:-1][:60] for name in names[:_NAMES_SHOWN]) + more


def _indices(word: str, names: Sequence[str]) -> list[int]:
    word = word.strip()
    # The exact spelling comes first: t and T may both be there.
    for spell in (str, lambda name: _UNIT.sub("", name), _normalised, _without_unit):
        wanted = word if spell not in (_normalised, _without_unit) else _normalised(word)
        found = [index for index, name in enumerate(names) if name and spell(name) == wanted]
        if len(found) > 1:
            numbers = " and ".join(str(index + 1) for index in found)
            raise FormatError(f"columns {numbers} are all named {word!r}; give a number")
        if found:
            return found
    if "," in word:
        return [
            index for part in word.split(",") if part.strip() for index in _indices(part, names)
        ]
    if not (span := _SPAN.fullmatch(word)):
        raise FormatError(f"it has no column {word!r}, but holds {_describe(names)}")
    first, last = int(span[1]), int(span[2] or span[1])
    if not 1 <= first <= last <= len(names):
        raise FormatError(f"it has no column {word}: they count from 1 to {len(names)}")
    return list(range(first - 1, last))


def _by_convention(names: Sequence[str], side: str) -> list[int]:
    """Find a column `inputs`, or `input_0`, `input_1` and so on; likewise for outputs."""
    loose = [_normalised(name) for name in names]
    if f"{side}s" in loose:
        return _indices(f"{side}s", names)
    found = (re.fullmatch(rf"{side}(\d{{1,9}})", name) for name in loose)
    numbered = sorted((int(match[1]), index) for index, match in enumerate(found) if match)
    if not numbered:
        raise FormatError(
            f"it needs a dataset '{side}s', but holds {_describe(names)}; "
            "name the columns with --inputs and --outputs"
        )
    for expected, (number, _) in enumerate(numbered):
        if number != expected:
            problem = f"no {side}_{expected}" if number > expected else f"{side}_{number} twice"
            raise FormatError(f"it has {problem}; name the columns with --inputs and --outputs")
    return [index for _, index in numbered]
