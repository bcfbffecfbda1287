"""Builds the programs that test the compiled clients."""

import shutil
from pathlib import Path

from ams.compiled import install
from servers import lacking
from support import ROOT, linear_model, run

PROGRAMS = ROOT / "tests/ams/compiled/programs"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"]
_WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
_COMPILERS = {
    ".c": ["gcc", "-std=c99"],
    ".cpp": ["g++", "-std=c++17"],
    ".f90": ["gfortran", "-std=f2008", "-fcheck=all,no-array-temps", install.FORTRAN_SOURCE],
}


def need(program):
    return shutil.which(program) or lacking(program)


def build(source, folder, *flags, library=None):
    """Compile to the letter of the standard, against the installed library or another."""
    compiler, *standard = _COMPILERS[source.suffix]
    program = Path(folder, source.stem).absolute()
    links = [f"-L{library}", f"-Wl,-rpath,{library}", "-lams"] if library else install.link_flags()
    command = [need(compiler), *standard, *_WARNINGS, *install.compile_flags(), source, *flags]
    run([*command, "-o", program, *links, "-lm"], cwd=folder)
    return program


def marked_model():
    """The physics of the test programs plus 100, for the rows whose x[0] is below 0.5.

    With the fields x (ins, 3 columns), y (inouts) and z (outs, 2 columns), that physics is
    z = (x0 + 2 x1 + 3 x2, x1 - x2) and y = x0 + 2 y.
    """
    return linear_model([[1, 2, 3, 0], [0, 1, -1, 0], [1, 0, 0, 2]], 100)
