"""Which columns of a file are the inputs and which the outputs."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from ams.errors import FormatError

_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_UNIT = re.compile(r"\s*[\[(].*[\])]$")
_LISTED = 20


@dataclass(frozen=True)
class Columns:
    """What the user said of a file. Each word is a name, a number from 1, or a list of them.

    A side that is left out gets the remaining columns. If both are, the file's own names decide.
    """

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    decimal: str = ""  # a table's decimal mark

    def choose(self, names: Sequence[str]) -> tuple[list[int], list[int]]:
        """The places of the inputs and of the outputs. A column without a name has ""."""
        if not (self.inputs or self.outputs):
            return _by_convention(names, "input"), _by_convention(names, "output")
        inputs, outputs = (
            [place for word in side for place in _places(word, names)]
            for side in (self.inputs, self.outputs)
        )
        taken, named = {*inputs, *outputs}, any(names)
        rest = [i for i, name in enumerate(names) if i not in taken and (name or not named)]
        if not (rest or (inputs and outputs)):
            raise FormatError(f"no column is left for the {'outputs' if inputs else 'inputs'}")
        return inputs or rest, outputs or rest

    def mentions(self, names: Sequence[str]) -> int:
        """How many of `names` are asked for, which tells a header from a title."""
        words = [*self.inputs, *self.outputs]
        if not words:
            return sum(bool(re.fullmatch(r"(in|out)put(s|\d+)", _loose(name))) for name in names)
        parts = [part.strip() for word in words for part in (word, *word.split(","))]
        wanted = {_loose(part) for part in parts if not _SPAN.fullmatch(part)} - {""}
        return sum(not wanted.isdisjoint({_loose(name), _bare(name)}) for name in names)


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _bare(name: str) -> str:
    return _loose(_UNIT.sub("", name))


def _holds(names: Sequence[str]) -> str:
    if not any(names):
        return f"{len(names)} columns without names" if names else "nothing"
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(ascii(name)[1:-1][:60] for name in names[:_LISTED]) + more


def _places(word: str, names: Sequence[str]) -> list[int]:
    word = word.strip()
    # The exact spelling comes first: t and T may both be there.
    for spell in (str, lambda name: _UNIT.sub("", name), _loose, _bare):
        wanted = word if spell not in (_loose, _bare) else _loose(word)
        found = [place for place, name in enumerate(names) if name and spell(name) == wanted]
        if len(found) > 1:
            numbers = " and ".join(str(place + 1) for place in found)
            raise FormatError(f"columns {numbers} are all named {word!r}; give a number")
        if found:
            return found
    if "," in word:
        return [place for part in word.split(",") if part.strip() for place in _places(part, names)]
    if not (span := _SPAN.fullmatch(word)):
        raise FormatError(f"it has no column {word!r}, but holds {_holds(names)}")
    first, last = int(span[1]), int(span[2] or span[1])
    if not 1 <= first <= last <= len(names):
        raise FormatError(f"it has no column {word}: they count from 1 to {len(names)}")
    return list(range(first - 1, last))


def _by_convention(names: Sequence[str], side: str) -> list[int]:
    """One member `inputs`, or `input_0`, `input_1` and so on in the order of their numbers."""
    loose = [_loose(name) for name in names]
    if f"{side}s" in loose:
        return _places(f"{side}s", names)
    found = (re.fullmatch(rf"{side}(\d{{1,9}})", name) for name in loose)
    numbered = sorted((int(match[1]), place) for place, match in enumerate(found) if match)
    if not numbered:
        raise FormatError(
            f"it needs a dataset '{side}s', but holds {_holds(names)}; "
            "name the columns with --inputs and --outputs"
        )
    for expected, (number, _) in enumerate(numbered):
        if number != expected:
            problem = f"no {side}_{expected}" if number > expected else f"{side}_{number} twice"
            raise FormatError(f"it has {problem}; name the columns with --inputs and --outputs")
    return [place for _, place in numbered]
