"""Names and paths cannot steer the terminal, and need no particular locale."""

import os
import sys
from pathlib import Path

import pytest

from ams.store.writer import StoreWriter
from ams_deploy.cli import main
from ams_deploy.streams import print_for_shell, safe_streams
from support import AMS, commit, linear_model, numbered, publish, run, script

STORE, DOMAIN = "s\x1b[31m\r\x9b", "a\u202eb"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def assert_escaped(text):
    assert text.replace("\n", "").isprintable() and ("\\x1b[31m" in text or "\\u202e" in text)


@pytest.mark.parametrize(
    "line",
    [
        "status",
        "store list",
        "store pin --domain DOMAIN",
        "store view --domain DOMAIN -o STORE.h5",
        "store remove --domain DOMAIN --all",
        "store export --domain other -o x.pt",
        "import STORE/locks",
        "train --rounds 1",
        "store rebuild STORE",
    ],
)
def test_the_output_of_a_command(monkeypatch, capsys, line):
    store_writer = StoreWriter(STORE)
    commit(store_writer, numbered(0, 5), DOMAIN)
    publish(store_writer, linear_model([[1, 1]]), DOMAIN)
    (store_writer.root / "locks").mkdir()
    words = [word.replace("STORE", STORE).replace("DOMAIN", DOMAIN) for word in line.split()]
    monkeypatch.setattr(sys, "argv", ["ams", *words, "--store", STORE])
    with pytest.raises(SystemExit) as ending:
        main()
    assert_escaped("".join(capsys.readouterr()) + str(ending.value.code))


@pytest.mark.parametrize("setup", ["", "logging.basicConfig()"])
def test_the_log_of_a_rank(setup):
    code = f"""
        import logging, ams
        {setup}
        ams.Executor("d", rtol=1e-3)
        logging.getLogger("ams.part").warning("%s in %s", {DOMAIN!a}, {STORE!a})
    """
    (line,) = run(script(code)).stderr.splitlines()
    assert_escaped(line)


def test_a_path_for_the_shell_stays_as_it_is(capsys):
    with safe_streams():
        print_for_shell(STORE)
    assert capsys.readouterr().out == f"{STORE}\n"


@pytest.mark.parametrize(("name", "word"), [("düse", "x"), ("x", "düse")])
def test_a_job_that_the_locale_cannot_spell_is_refused_before_any_starts(name, word):
    flow = f'domains.d.rtol = 1e-3\n[[jobs]]\nname = "{name}"\ncommand = ["echo", "{word}"]\n'
    Path("flow.toml").write_text(flow, encoding="utf-8")
    (line,) = run([*AMS, "deploy", "flow.toml"], 1, env=os.environ | ASCII).stderr.splitlines()
    assert "this locale cannot spell" in line and "d\\xfcse" in line
    assert not Path("ams-store").exists()


def test_a_name_that_the_locale_cannot_spell_is_shown_with_escapes(store_writer):
    commit(store_writer, numbered(0, 5), "düse")
    assert "d\\xfcse" in run([*AMS, "store", "list"], env=os.environ | ASCII).stdout
