"""Text that cannot steer a terminal, whatever names and paths are in it."""

import re

_UNUSUAL = re.compile(r"[^ -~\n\t]+")


def printable(text: str) -> str:
    """One line, with escapes for the characters that could steer a terminal or hide others."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    """The same, but line feeds and tabs stay."""
    return _UNUSUAL.sub(lambda found: printable(found[0]), text)
