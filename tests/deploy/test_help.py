"""Help, the version, and how commands end when they cannot go on."""

import os
import pkgutil
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from argparse import ArgumentParser
from pathlib import Path

import pytest

import ams
from command_lines import SCRIPTS, calls_in, commands, parse
from support import AMS, ROOT, commit, numbered, run, script

THEIRS = [name for name in SCRIPTS if name != "ams"]
THEIRS += [f"AMSStore {name}" for name in ("create", "add", "remove", "query")]


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs an installed command in this process, and gives its exit code or message, and output."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def go(*words):
        monkeypatch.setattr(sys, "argv", list(words))
        with pytest.raises(SystemExit) as ending:
            pkgutil.resolve_name(SCRIPTS[words[0]])()
        return ending.value.code, capsys.readouterr().out

    return go


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_every_help_has_an_example_that_parses(call, words):
    code, text = call(*words, "--help")
    example = re.search(r"Example: (.*)\n\n", text)
    assert code == 0 and example, "it needs an example that fits on one line"
    (shown,) = calls_in(example[1])
    assert tuple(shown[: len(words)]) == words
    parse(shown)


@pytest.mark.parametrize("line", ["ams stag", "ams store list --no", "ams store view -o v.h5"])
def test_a_wrong_example_would_not_parse(line):
    with pytest.raises(Exception, match=r"No such|Missing"):
        parse(line.split())


@pytest.mark.parametrize("name", THEIRS)
def test_the_commands_of_llnl_ams_have_examples_too(call, monkeypatch, name):
    words = shlex.split(re.search("Example: (.*)", call(*name.split(), "--help")[1])[1])
    if name == "AMSTrain":  # another name for a command of `ams`
        assert words[:2] == ["ams", "train"]
        return
    assert " ".join(words).startswith(name)
    known = ArgumentParser.parse_known_args

    def only_parse(parser, *args):
        options, left = known(parser, *args)
        if not parser.epilog or parser.prog.startswith("AMSStore "):
            return options, left
        sys.exit(left)

    monkeypatch.setattr(ArgumentParser, "parse_known_args", only_parse)
    assert call(*words)[0] == (["--store", "ams-store"] if name == "AMSOrchestrator" else [])


def test_help_loads_no_library_but_the_command_line_s():
    said = run([sys.executable, "-X", "importtime", *AMS[1:], "--help"]).stderr
    loaded = set(re.findall(r"\| +(\w+)", said))
    heavy = {"numpy", "torch", "h5py", "sqlalchemy", "pika", "scipy", "pydantic", "rich", "psutil"}
    assert "typer" in loaded and not loaded & heavy


def test_every_public_name_loads_on_first_use():
    assert [getattr(ams, name).__name__ for name in ams.__all__] == ams.__all__
    assert set(ams.__all__) <= set(dir(ams)) and not hasattr(ams, "StoreWriter")


def test_the_version(call):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert call("ams", "--version") == (0, f"ams {project['version']}\n")
    assert project["name"] == "ams-surrogate"  # on PyPI, `ams` is another project


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("store pin --store typo --domain d", "there is no store at .*typo"),
        ("store rollback --store typo --domain d", "there is no store at .*typo"),
        ("store list --domain \udcff", "a domain name must not"),
        ("store view --domain d -o loop/v.h5", "loop: "),
        ("store view --domain d -o file/x/v.h5", "file/x: Not a directory$"),
        ("stage --store file", "cannot create a store at .*file"),
        ("broker stop --dir damaged", "state.json is damaged; end the process"),
        ("broker check --broker file", "line 1 is not JSON"),
        ("deploy damaged", "cannot read damaged: Is a directory"),
    ],
)
def test_a_bad_path_gives_one_line(call, store_writer, line, message):
    commit(store_writer, numbered(0, 5))
    Path("file").write_text("{")
    Path("loop").symlink_to("loop")
    Path("damaged").mkdir()
    Path("damaged/state.json").write_text("[]")
    said, _ = call("ams", *line.split())
    assert re.match(f"ams: .*{message}", said) and "\n" not in said
    assert not Path("typo").exists()


@pytest.mark.parametrize(("program", "meant"), [("sim.py", "python sim.py"), ("sim", "./sim")])
def test_a_program_in_this_folder_is_not_found_by_its_bare_name(program, meant):
    Path(program).touch()
    assert f"did you mean `{meant}`?" in run([*AMS, "run", "--", program], 127).stderr


def test_output_that_cannot_be_written(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, Path("/dev/full").open("w") as full:
        for sink, said in ((closed, b""), (full, b"ams: No space left on device\n")):
            done = subprocess.run([*AMS, "config"], stdout=sink, stderr=subprocess.PIPE)
            assert (done.returncode, done.stderr) == (1, said)


@pytest.mark.parametrize("words", ["ams deploy", "AMSBroker -q q -s s -c"])
def test_ctrl_c_is_silent(spawn, words):
    name, *words = words.split()
    os.mkfifo("slow.json")
    program = script(f"import pkgutil; pkgutil.resolve_name({SCRIPTS[name]!r})()")
    process = spawn([*program, *words, "slow.json"], stderr=subprocess.PIPE)
    with Path("slow.json").open("w"):  # returns once the command is reading it
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == ("", 130)


def test_the_suite_can_send_ctrl_c_when_it_runs_in_the_background():
    words = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout=20", "--basetemp=nested"]
    command = [sys.executable, *words, f"{__file__}::test_ctrl_c_is_silent[ams deploy]"]
    done = run(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    assert "1 passed" in done.stdout
