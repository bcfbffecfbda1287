import re
from pathlib import Path

import pytest

import ams
from compilers import build
from support import ROOT, drain, run


@pytest.mark.parametrize(
    ("language", "suffix", "rows"), [("c", "c", 100), ("cpp", "cpp", 100), ("fortran", "f90", 98)]
)
def test_the_manuals_programs_run(store, language, suffix, rows):
    manual = (ROOT / "docs/compiled.md").read_text()
    source = Path(f"sim.{suffix}")
    source.write_text(re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1])
    run([build(source, ".", "-w")])
    drain(store)
    assert ams.Store(store).read("growth")[1].tolist() == [[1.0]] * rows
