"""Parses numbers as people and programs write them in tables."""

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


def interpretations(cell: str) -> dict[str, float]:
    """The cell's value under each possible decimal mark. Empty if it is not a number."""
    cell = unicodedata.normalize("NFKC", cell).translate(_PLAIN).strip()
    if not (match := _NUMBER.fullmatch(cell)):
        return dict.fromkeys(".,", float(cell)) if _NOT_FINITE.fullmatch(cell) else {}
    values, power = {}, match["power"] or match["bare"] or 0
    for mark in ".,":
        whole, marked, fraction = match["digits"].partition(mark)
        whole = re.sub(r"\D", "", whole) if _GROUPED.fullmatch(whole) else whole
        cut_off = not fraction and (match["bare"] or marked == ",")
        if (whole + fraction).isdecimal() and not cut_off:
            values[mark] = float(f"{match['sign']}{whole}.{fraction}e{power}")
    return values


class NumberParser:
    """Parses a table's cells with one decimal mark: the stated one, or the one its cells show."""

    def __init__(self, sample: Iterable[str], delimiter: str, stated: str) -> None:
        self._stated, self._usual = stated, "," if delimiter == ";" else "."
        shown = (
            mark for found in map(interpretations, sample) if len(found) == 1 for mark in found
        )
        self._mark = stated or next(shown, "")

    def row(self, cells: Sequence[str]) -> list[float] | None:
        """The fast path for a row of plain numbers. None if any cell needs `cell`."""
        text = "\0".join(cells).replace("D", "E")
        if "_" in text or ("." in text and self._mark != "."):
            return None
        text = text.replace(",", ".") if self._mark == "," else text
        try:
            return list(map(float, text.split("\0", len(cells) - 1)))
        except ValueError:
            return None

    def cell(self, cell: str) -> float:
        """Parse one cell, or raise `ValueError` with the cause."""
        if not (found := interpretations(cell)):
            raise ValueError(f"{cell[:40]!r} is not a number" if cell.strip() else "it is empty")
        if self._stated and self._stated not in found:
            raise ValueError(f"{cell!r} does not have {self._stated!r} as its decimal mark")
        if len(found) == 1:
            self._mark = self._mark or next(iter(found))
        elif (mark := next((x for x in ".," if x in cell), "")) and not self._stated:
            self._mark = self._mark or ("." if mark == "." else self._usual)
            if mark != self._mark:
                raise ValueError(
                    f"the {mark!r} in {cell!r} may mark decimals or thousands; "
                    "give --decimal point or --decimal comma"
                )
        return found.get(self._mark, next(iter(found.values())))
