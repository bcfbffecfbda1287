"""Builds the programs that test the compiled clients."""

import fcntl
import hashlib
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np

from ams.compiled import install
from servers import lacking
from support import ROOT, linear_model, run

PROGRAMS = ROOT / "tests/ams/compiled/programs"
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g"]
CORE, COMPILED = ROOT / "ams/core/csrc", ROOT / "ams/compiled"
CORE_FLAGS = [
    *(
        "-std=gnu11",
        "-D_GNU_SOURCE=1",
        "-fPIC",
        "-fvisibility=hidden",
        "-Wall",
        "-Wextra",
        "-Werror",
    ),
    *(f"-I{folder}" for folder in (CORE, COMPILED / "include", COMPILED / "csrc")),
]
_WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
_COMPILERS = {
    ".c": ["gcc", "-std=c99"],
    ".cpp": ["g++", "-std=c++17"],
    ".f90": ["gfortran", "-std=f2008", "-fcheck=all,no-array-temps", install.FORTRAN_SOURCE],
}


def need(program):
    return shutil.which(program) or lacking(program)


def core_objects(*flags):
    """The core, compiled with these flags. The result is kept in `build/`."""
    files = sorted(path for path in CORE.glob("*/*") if path.parent.name != "python")
    key = hashlib.sha256(b"".join([repr(flags).encode(), *map(Path.read_bytes, files)]))
    folder = ROOT / "build" / f"core-{key.hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    objects = {x: folder / f"{x.parent.name}-{x.stem}.o" for x in files if x.suffix == ".c"}
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for source, target in objects.items():
            if not target.exists():
                run([need("gcc"), *CORE_FLAGS, *flags, "-c", source, "-o", target])
    return list(objects.values())


def build_library(site, *flags):
    """A libams.so of its own, as if the package were installed in `site`. Returns its folder."""
    library = site / "ams/compiled/lib"
    library.mkdir(parents=True)
    shutil.copy(COMPILED / "embedding.py", library.parent)
    variables = sysconfig.get_config_vars()
    command = [
        *(need("gcc"), "-shared", *CORE_FLAGS, *flags),
        *(f"-isystem{sysconfig.get_path('include')}", f"-isystem{np.get_include()}"),
        f'-DAMS_EDITABLE_PYTHON="{sys.executable}"',
        f'-DAMS_LIBPYTHON="libpython{variables["LDVERSION"]}.so.1.0"',
        f'-DAMS_MULTIARCH="{variables.get("MULTIARCH") or ""}"',
    ]
    own = [*COMPILED.glob("csrc/*.c"), *COMPILED.glob("csrc/loader/*.c"), *core_objects(*flags)]
    run([*command, *own, "-o", library / "libams.so", "-lm"])
    run([*command, *COMPILED.glob("csrc/engine/*.c"), "-o", library / "libams_engine.so"])
    return library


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
