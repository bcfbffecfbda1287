"""The native kernels and libams.so. Everything else about the build is in pyproject.toml."""

import os
import re
import sys
import sysconfig
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

KERNEL = Path("ams/inference/csrc")
COMPILED = Path("ams/compiled")
LIBRARIES = ("libams", "libams_engine")


def c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def vectorised(name: str, folder: Path) -> Extension:
    return Extension(
        name,
        sources=sorted(str(path) for path in folder.glob("*.c")),
        depends=sorted({str(path) for path in (*folder.glob("*.h"), *KERNEL.glob("*.h"))}),
        include_dirs=[str(KERNEL)],
        # No -march: the instruction set is chosen at run time. No -ffast-math: the gate relies
        # on NaN.
        extra_compile_args=["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-Wall"],
        libraries=["m"],
        optional=True,  # without a compiler, a NumPy twin serves
    )


def library(name: str, *sources: str) -> Extension:
    """A plain shared library. Neither links Python: libams.so finds one at run time."""
    return Extension(
        f"ams.compiled.lib.{name}",
        sources=[str(COMPILED / "csrc" / f"{source}.c") for source in sources],
        depends=sorted(str(path) for path in COMPILED.rglob("*.h")),
        include_dirs=[str(COMPILED / "include")],
        extra_compile_args=["-std=gnu11", "-fvisibility=hidden", "-Wall"],
        # An interpreter cannot be unloaded, and so neither can these.
        extra_link_args=[f"-Wl,-soname,{name}.so", "-Wl,-z,nodelete"],
        libraries=["dl", "m", "pthread"],
        optional=True,  # `ams config` explains
    )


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
        for extension in self.extensions:
            extension.include_dirs.append(numpy.get_include())
            if extension.name.rpartition(".")[2] in LIBRARIES:
                extension.define_macros += [(name, c_string(path)) for name, path in paths.items()]
        self.force = True  # what an earlier build left may be for another interpreter
        super().run()
        target = (Path() if self.inplace else Path(self.build_lib)) / COMPILED / "lib"
        target.mkdir(parents=True, exist_ok=True)
        (target / "ams.f90").write_text(fortran_module())


class WithData(Distribution):
    has_data = Distribution.has_data_files  # an editable install asks by this name


setup(
    ext_modules=[
        vectorised("ams.inference._kernel", KERNEL),
        vectorised("ams_train._descent", Path("train/ams_train/csrc")),
        library("libams", "api", "load", "locate", "tensor"),
        library("libams_engine", "engine", "execute", "guest"),
    ],
    cmdclass={"build_ext": Build},
    distclass=WithData,
    data_files=[("share/cmake/AMS", [str(COMPILED / "cmake" / "prefix" / "AMSConfig.cmake")])],
)
