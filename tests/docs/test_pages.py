"""The code, commands and links of every page. tests/ams/compiled has the compiled languages."""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from ams_deploy.workflow.reading import read_domains, read_workflow
from command_lines import calls_in, commands, parse
from manual import FENCED, PAGES, blocks
from servers import mpiexec
from support import ROOT, run

SHELLS = ("sh", "bash", "shell", "console")


def pages_with(*languages):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, *languages)], ids=str)


every_page = pytest.mark.parametrize("page", PAGES, ids=str)


def prose(page):
    return FENCED.sub("", (ROOT / page).read_text())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One process runs all the pages, so that torch is loaded once."""
    folder = tmp_path_factory.mktemp("manual")
    plain = {name: value for name, value in os.environ.items() if not name.startswith("AMS_")}
    command = [*mpiexec(1), sys.executable, ROOT / "tests/manual.py"]
    path = os.pathsep.join(filter(None, [str(ROOT), plain.get("PYTHONPATH")]))  # not tests/ams
    run(command, cwd=folder, env=plain | {"UCX_TLS": "self,sm", "PYTHONPATH": path})
    return json.loads((folder / "outcomes.json").read_text())


@pages_with("python")
def test_its_python_runs(outcomes, page):
    assert not outcomes[str(page)], outcomes[str(page)]


def test_calls_are_found_wherever_a_line_has_them():
    line = '$ A=1 .venv/bin/ams run -- x && cc "$(ams config --libs)" | tee > out &  # ams stage'
    assert calls_in(line) == [[".venv/bin/ams", "run", "--", "x"], ["ams", "config", "--libs"]]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, *SHELLS)]
    + sorted(path.relative_to(ROOT) for path in ROOT.glob("configs/*batch")),
    ids=str,
)
def test_its_command_lines_parse(page, monkeypatch):
    monkeypatch.setenv("AMS_BROKER", "credentials.json")
    codes = blocks(page, *SHELLS) if page.suffix == ".md" else [(ROOT / page).read_text()]
    for line in "\n".join(codes).replace("\\\n", " ").splitlines():
        for words in calls_in(line) if "ams " in line else ():
            parse(words)


@every_page
def test_the_commands_and_options_in_its_text_exist(page):
    tree = commands()
    for quoted in re.findall(r"`(ams [^`]*)`", prose(page)):
        words = re.split(r"[\s\[\]()|\\]+", quoted.partition(" -- ")[0])
        name = max((name for name in tree if tuple(words[: len(name)]) == name), key=len)
        rest, command = words[len(name) :], tree[name]
        is_group = hasattr(command, "commands")
        assert not (is_group and re.match("[a-z]", "".join(rest[:1]))), quoted
        known = {"--help", *(flag for option in command.params for flag in option.opts)}
        assert {word for word in rest if word.startswith("-")} <= known, quoted


@pages_with("toml")
def test_its_workflows_are_valid(page):
    for code in blocks(page, "toml"):
        Path("flow.toml").write_text(code)
        assert (read_workflow if "[[jobs]]" in code else read_domains)(Path("flow.toml")).domains


def test_the_api_page_is_what_the_docstrings_give():
    made = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert made == (ROOT / "docs/api.md").read_text(), "run python docs/make_api.py"


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@every_page
def test_its_links_and_paths_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = ROOT / page.parent / file if file else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    tops = r"ams|stage|train|orchestrator|deploy|tests|examples|benchmarks|configs|docs|\.ci"
    for path in re.findall(rf"`(?:python )?((?:{tops})/[\w./-]*)[` ]", prose(page)):
        assert (ROOT / path).exists(), path
