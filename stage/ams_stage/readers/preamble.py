"""The lines that Tecplot, GROMACS and LAMMPS write above a table's numbers."""

import re
from typing import NamedTuple

from ams.errors import FormatError

_NUMBERS = re.compile(r"\s*[-+]?\.?\d([-+\d\s.,;de]|nan|inf)*$", re.IGNORECASE)
_TECPLOT = re.compile(
    r"^\s*(VARIABLES\s*=|ZONE\s.*=|DATAPACKING\s*=)", re.IGNORECASE | re.MULTILINE
)
# The list of names goes on over the lines that begin with a quotation mark.
_VARIABLES = re.compile(r'^[ \t]*VARIABLES\s*=\s*(.*(?:\n\s*".*)*)', re.IGNORECASE | re.MULTILINE)
_NOT_POINTS = re.compile(
    r"\b((DATAPACKING|F)\s*=\s*BLOCK|(ZONETYPE|F)\s*=\s*FE\w+|VARLOCATION)", re.IGNORECASE
)
_SETTING = re.compile(r"\s*(@|N\s+\d+\b)")  # of a plot in GROMACS, of a table in LAMMPS


class Preamble(NamedTuple):
    lines: list[str]  # the file's first lines, with those of the preamble left blank
    names: list[str]  # of the columns, if the preamble gives them


def strip_preamble(head: list[str]) -> Preamble:
    """Blank the settings above the first line of numbers. They could pass for a header or a row."""
    end = next((i for i, line in enumerate(head) if _NUMBERS.match(line)), 0)
    text = "".join(head[:end])
    if not _TECPLOT.search(text):
        return Preamble(["\n" if _SETTING.match(x) else x for x in head[:end]] + head[end:], [])
    for number, line in enumerate(head[:end], start=1):
        if packing := _NOT_POINTS.search(re.sub(r'".*?"|#.*', "", line)):
            raise FormatError(
                f"line {number}: Tecplot's {packing[0]} does not give one row on each line; "
                "save an ordered zone with DATAPACKING=POINT"
            )
    listed = _VARIABLES.search(text)
    names = re.findall(r'"(.*?)"|([^\s,"]+)', listed[1]) if listed else []
    setting = re.compile(r'.*=|\s*("|ZONE\b)' if listed else ".*=", re.IGNORECASE)
    lines = ["\n" if setting.match(line) else line for line in head[:end]]
    return Preamble(lines + head[end:], [quoted or bare for quoted, bare in names])
