"""The C core, its Python binding and libams. The rest of the build is in pyproject.toml.

CMakeLists.txt builds libams alone, with no Python.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("ams/core/csrc")
COMPILED = Path("ams/compiled")
SONAMES = {"libams": "libams.so.1", "libams_engine": "libams_engine.so"}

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
    flags = f"-Wl,-soname,{SONAMES[name]}", "-Wl,-z,nodelete"
    return extension(f"ams.compiled.lib.{name}", folder, *flags)


class Build(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        package, _, name = fullname.rpartition(".")
        if name in SONAMES:
            return str(Path(*package.split("."), SONAMES[name]))
        return super().get_ext_filename(fullname)

    def compile_folders(self, *folders: Path) -> list[str]:
        sources = [source for folder in folders for source in sources_in(folder)]
        return self.compiler.compile(
            sources, self.build_temp, include_dirs=INCLUDE_DIRS, extra_postargs=FLAGS
        )

    def build_extensions(self) -> None:
        """The binding and libams each have a copy of the core, whose symbols are hidden."""
        core = self.compile_folders(*(x for x in sorted(CORE.iterdir()) if x.name != "python"))
        api = self.compile_folders(COMPILED / "csrc")
        objects = {"binding": core, "libams": core + api}
        for each in self.extensions:
            each.extra_objects = objects.get(each.name.rpartition(".")[2], [])
        super().build_extensions()
        self.static_objects = core + api + self.compile_folders(COMPILED / "csrc" / "standalone")

    def write_archive(self, archive: Path) -> None:
        """One object whose inner symbols are local, so that none can clash with a program's."""
        joined = Path(self.build_temp, "ams.o")
        archive.unlink(missing_ok=True)
        for tool, *arguments in (
            ("ld", "-r", "-o", joined, *self.static_objects),
            ("objcopy", "--localize-hidden", joined),
            ("ar", "rcs", archive, joined),
        ):
            subprocess.run([os.environ.get(tool.upper(), tool), *arguments], check=True)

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
            if each.name.rpartition(".")[2] in SONAMES:
                each.define_macros += [(name, c_string(path)) for name, path in paths.items()]
        self.force = True  # what an earlier build left may be for another interpreter
        super().run()
        target = (Path() if self.inplace else Path(self.build_lib)) / COMPILED / "lib"
        target.mkdir(parents=True, exist_ok=True)
        # For the linker, and for programs that were linked before the soname had a version. A
        # wheel cannot hold a symbolic link.
        (target / "libams.so").unlink(missing_ok=True)
        shutil.copy(target / SONAMES["libams"], target / "libams.so")
        self.write_archive(target / "libams.a")
        subprocess.run(["sh", COMPILED / "fortran" / "generate.sh", target / "ams.f90"], check=True)


class WithData(Distribution):
    has_data = Distribution.has_data_files  # an editable install asks by this name


setup(
    ext_modules=[
        extension("ams.core.binding", CORE / "python"),
        extension("ams_train._descent", Path("train/ams_train/csrc")),
        library("libams", COMPILED / "csrc" / "loader"),
        library("libams_engine", COMPILED / "csrc" / "engine"),
    ],
    cmdclass={"build_ext": Build},
    distclass=WithData,
    data_files=[("share/cmake/AMS", [str(COMPILED / "cmake" / "prefix" / "AMSConfig.cmake")])],
)
