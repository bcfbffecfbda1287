"""The C core, its Python binding and libams.so. The rest of the build is in pyproject.toml."""

import os
import re
import sys
import sysconfig
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("ams/core/csrc")
COMPILED = Path("ams/compiled")
LIBRARIES = ("libams", "libams_engine")
WITH_CORE = ("binding", "libams")  # each has a copy of its own, whose symbols are hidden

INCLUDE_DIRS = [str(CORE), str(COMPILED / "include"), str(COMPILED / "csrc")]
# No -march: the instruction set is chosen at run time. No -ffast-math: the gate relies on NaN.
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE=1", "-fvisibility=hidden", "-Wall"),
    *("-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"),
]


def c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def sources_in(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.c")))


def extension(name: str, folder: Path, *link_flags: str) -> Extension:
    return Extension(
        name,
        sources=sources_in(folder),
        include_dirs=[*INCLUDE_DIRS],
        extra_compile_args=FLAGS,
        extra_link_args=list(link_flags),
        libraries=["dl", "m", "pthread"],
    )


def library(name: str, folder: Path) -> Extension:
    """A plain shared library, which links no Python. Its threads keep it from being unloaded."""
    flags = f"-Wl,-soname,{name}.so", "-Wl,-z,nodelete"
    return extension(f"ams.compiled.lib.{name}", folder, *flags)


def fortran_module() -> str:
    """One file, which a user may copy anywhere."""
    folder = COMPILED / "fortran"
    source = (folder / "ams.f90").read_text()
    return re.sub(r'  include "(.*)"\n', lambda name: (folder / name[1]).read_text(), source)


class Build(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        if fullname.rpartition(".")[2] in LIBRARIES:
            return str(Path(*fullname.split("."))) + ".so"
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        folders = [path for path in sorted(CORE.iterdir()) if path.name != "python"]
        sources = [source for folder in folders for source in sources_in(folder)]
        core = self.compiler.compile(
            sources, self.build_temp, include_dirs=INCLUDE_DIRS, extra_postargs=FLAGS
        )
        for each in self.extensions:
            if each.name.rpartition(".")[2] in WITH_CORE:
                each.extra_objects = core
        super().build_extensions()

    def run(self) -> None:
        import numpy

        variables = sysconfig.get_config_vars()
        paths = {
            "AMS_LIBPYTHON": f"libpython{variables.get('LDVERSION')}.so.1.0",
            "AMS_MULTIARCH": variables.get("MULTIARCH") or "",
        }
        if self.inplace:  # an editable install, which lies outside its environment
            paths["AMS_EDITABLE_PYTHON"] = sys.executable
            (COMPILED / "lib").mkdir(exist_ok=True)
        for each in self.extensions:
            each.include_dirs.append(numpy.get_include())
            if each.name.rpartition(".")[2] in LIBRARIES:
                each.define_macros += [(name, c_string(path)) for name, path in paths.items()]
        self.force = True  # what an earlier build left may be for another interpreter
        super().run()
        target = (Path() if self.inplace else Path(self.build_lib)) / COMPILED / "lib"
        target.mkdir(parents=True, exist_ok=True)
        (target / "ams.f90").write_text(fortran_module())


class WithData(Distribution):
    has_data = Distribution.has_data_files  # an editable install asks by this name


setup(
    ext_modules=[
        extension("ams.core.binding", CORE / "python"),
        extension("ams_train._descent", Path("train/ams_train/csrc")),
        library("libams", COMPILED / "csrc"),
        library("libams_engine", COMPILED / "csrc" / "engine"),
    ],
    cmdclass={"build_ext": Build},
    distclass=WithData,
    data_files=[("share/cmake/AMS", [str(COMPILED / "cmake" / "prefix" / "AMSConfig.cmake")])],
)
