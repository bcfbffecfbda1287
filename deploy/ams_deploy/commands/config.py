"""`ams config`."""

from typing import Annotated

import typer

from ams.compiled import install
from ams_deploy.streams import print_for_shell


def config(
    cflags: Annotated[bool, typer.Option("--cflags", help="Flags for the compiler.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Flags for the linker.")] = False,
    static: Annotated[
        bool, typer.Option("--static", help="With --libs: link the static library.")
    ] = False,
    fortran_source: Annotated[
        bool, typer.Option("--fortran-source", help="The path of the Fortran module's source.")
    ] = False,
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", help="The folder to give CMake as AMS_DIR.")
    ] = False,
) -> None:
    """Print what builds a C, C++ or Fortran program; with no option, --cflags and --libs.

    Example: cc sim.c $(ams config --cflags --libs)
    """
    if not (cflags or libs or fortran_source or cmake_dir):
        cflags = libs = True
    words = [
        *(install.compile_flags() if cflags else []),
        *([str(install.FORTRAN_SOURCE)] if fortran_source else []),
        *((install.static_link_flags() if static else install.link_flags()) if libs else []),
        *([str(install.CMAKE_DIR)] if cmake_dir else []),
    ]
    lone_path = len(words) == 1 and not cflags  # for "$(...)", which needs no escapes
    print_for_shell(words[0] if lone_path else " ".join(map(install.for_shell, words)))
