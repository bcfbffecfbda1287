import re
from pathlib import Path

import pytest

import ams
from compilers import build
from support import ROOT, drain, run


@pytest.mark.parametrize(
    ("language", "block", "rows"),
    [("c", 0, 100), ("c", 1, 100), ("cpp", 0, 100), ("fortran", 0, 100), ("fortran", 1, 98)],
)
def test_the_manuals_programs_run(store, language, block, rows):
    manual = (ROOT / "docs/compiled.md").read_text()
    source = Path(f"sim.{language.replace('fortran', 'f90')}")
    source.write_text(re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL)[block])
    run([build(source, ".", "-w")])
    drain(store)
    assert ams.Store(store).read("growth")[1].tolist() == [[1.0]] * rows
