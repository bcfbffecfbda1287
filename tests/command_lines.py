"""Parses command lines as the installed commands would, without carrying them out."""

import shlex
import tomllib
from pathlib import Path

import typer

from ams_deploy.cli import app
from support import ROOT

SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def commands(command=None, words=("ams",)):
    """Each command and group of `ams`, by the words that name it."""
    command = command or typer.main.get_command(app)
    found = {words: command}
    for name, child in getattr(command, "commands", {}).items():
        found |= commands(child, (*words, name))
    return found


def parse(words):
    """Raise unless `ams` takes these words. Files that they name are made in this folder."""
    for word in words[1:]:
        if Path(word).suffix and Path(word).name == word:
            Path(word).touch()
    tree = commands()
    for command in tree.values():
        command.callback = lambda **_: None
    tree["ams",].main(list(words[1:]), "ams", standalone_mode=False)


def calls_in(line):
    """The words of each call of `ams` in a line of shell, also inside `$(...)`."""
    lexer = shlex.shlex(line.replace('"$(', "$(").replace(')"', ")"), None, True, True)
    lexer.whitespace_split = True
    calls = [[]]
    for word in lexer:
        if set(word) <= set(lexer.punctuation_chars):
            calls.append([])
        elif calls[-1] or Path(word).name == "ams":
            calls[-1].append(word)
    return [call for call in calls if call]
