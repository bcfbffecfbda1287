"""Numbers as people and programs write them in tables."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(
    # Fortran writes D or Q for E, and no letter before an exponent of three digits.
    r"(?P<sign>[+-]?)(?P<digits>\.?\d[\d.,' ]*+|,\d++)"
    r"(?:[edq](?P<power>[+-]?\d+)|(?P<bare>[+-]\d{3}))?",
    re.IGNORECASE,
)
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*")
_PLAIN = str.maketrans("\u2212\u2013\u2019", "--'")
_OTHER = {".": ",", ",": "."}


def _plain(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_PLAIN)


def _spelled(cell: str, mark: str) -> str | None:
    """The cell as Python spells it, if it is a number with this decimal mark."""
    cell = _plain(cell).strip()
    if not (match := _NUMBER.fullmatch(cell)):
        return cell if _NOT_FINITE.fullmatch(cell) else None
    whole, marked, fraction = match["digits"].partition(mark)
    if _GROUPED.fullmatch(whole):
        whole = re.sub(r"\D", "", whole)
    lost = not (marked and fraction) and (match["bare"] or marked == ",")
    if lost or not (whole + fraction).isdecimal():
        return None
    return f"{match['sign']}{whole}.{fraction}e{match['power'] or match['bare'] or 0}"


def is_number(cell: str) -> bool:
    return any(_spelled(cell, mark) for mark in _OTHER)


class Numbers:
    """Converts cells. Where one could mean either, the decimal mark is the stated or usual one."""

    def __init__(self, sample: Iterable[str], delimiter: str, stated: str) -> None:
        self._stated = bool(stated)
        self._mark = stated or next(filter(None, map(_shown_mark, sample)), "")
        self._usual = "," if delimiter == ";" else "."

    def row(self, cells: Sequence[str]) -> list[float] | None:
        """The quick way, for cells that are plain. Otherwise None."""
        text = "\0".join(cells).replace("D", "E")
        if self._mark == "," and "." not in text:
            text = text.replace(",", ".")
        elif self._mark != "." and "." in text:
            return None
        try:
            return None if "_" in text else list(map(float, text.split("\0", len(cells) - 1)))
        except ValueError:
            return None

    def cell(self, cell: str) -> float:
        """Raises `ValueError` with the cause."""
        if not is_number(cell):
            raise ValueError(f"{cell[:40]!r} is not a number" if cell.strip() else "it is empty")
        marks = [mark for mark in _OTHER if mark in cell]
        if marks and not self._mark:
            self._mark = _shown_mark(cell) or ("." if "." in marks else self._usual)
        mark = (not self._stated and _shown_mark(cell)) or self._mark or "."
        spelled = _spelled(cell, mark)
        if not spelled:
            raise ValueError(f"{cell!r} does not have {mark!r} as its decimal mark")
        if marks == [_OTHER[mark]] and not (self._stated or _shown_mark(cell)):
            raise ValueError(
                f"the {marks[0]!r} in {cell!r} may mark decimals or thousands; "
                "give --decimal point or --decimal comma"
            )
        return float(spelled)


def _shown_mark(cell: str) -> str:
    """The decimal mark, if only one can be meant."""
    possible = [mark for mark in _OTHER if _spelled(cell, mark)]
    return possible[0] if len(possible) == 1 else ""
