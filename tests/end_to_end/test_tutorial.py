"""The README's program, which is the tutorial's with its two lines added."""

import re
import sys
from pathlib import Path

import pytest

from manual import blocks
from support import ROOT, ams_command


def test_the_first_program_learns_and_ends_as_the_plain_one_does():
    tutorial = Path("docs/tutorial.md")
    [wrapped], [plain] = blocks(Path("README.md"), "python"), blocks(tutorial, "python")
    added = re.findall(r"(?m)^\+(.*)", blocks(tutorial, "diff")[0])
    lines = [[line for line in code.splitlines() if line] for code in (wrapped, plain)]
    assert [line for line in lines[0] if line not in added] == lines[1] and len(added) == 2

    Path("sim.py").write_text(wrapped)
    done = ams_command("run", "--", sys.executable, "sim.py")
    exact = re.search(r"prints `mean temperature (\S+)`", (ROOT / tutorial).read_text())[1]
    assert float(done.stdout.split()[-1]) == pytest.approx(float(exact), rel=1e-3)
    assert float(re.search(r"  by the surrogate +(\S+)%", done.stderr)[1]) > 80
