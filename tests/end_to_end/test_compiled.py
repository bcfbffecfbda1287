"""The examples in C, C++ and Fortran, built by CMake, learn from nothing under `ams run`."""

import os
import re
import sys
from pathlib import Path

import ams
from compilers import need
from support import ROOT, ams_command, run


def test_each_example_closes_the_loop(store, store_writer, monkeypatch):
    for program in ("cmake", "g++", "gfortran"):
        need(program)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    run(["cmake", "-S", ROOT / "examples/compiled", "-B", ".", "-DCMAKE_BUILD_TYPE=Release"])
    run(["cmake", "--build", "."])

    together = "./eos 0 & a=$!; ./chain 0 & b=$!; ./emission 0 && wait $a && wait $b"
    printed = ams_command("run", "--", "sh", "-c", together).stdout
    for domain, columns in ("eos", (2, 2)), ("chain", (4, 3)), ("emission", (2, 3)):
        line = re.search(rf"{domain}: \D+(\d+) of (\d+) rows; (\d+) of (\d+) checked", printed)
        answered, rows, wrong, checked = map(int, line.groups())
        assert answered >= 20_000 and checked >= 400 and wrong <= 0.03 * checked
        stored = ams.Store(store).read(domain)
        with store_writer.catalog.reading() as catalog:
            stats = catalog.stats()[domain]
        collected = rows - answered - stats.passed_over - stats.too_cheap
        assert [part.shape for part in stored] == [(collected, n) for n in columns]
