"""Where the parts for compiled clients lie, and the flags that build against them."""

import re
import sys
import sysconfig
from pathlib import Path

from ams.errors import AMSError

_HERE = Path(__file__).resolve().parent
_LIB = _HERE / "lib"

FORTRAN_SOURCE = _LIB / "ams.f90"
CMAKE_DIR = _HERE / "cmake"


def compile_flags() -> list[str]:
    return [f"-I{_HERE / 'include'}"]


def link_flags() -> list[str]:
    """With the run path, so that the program needs no `LD_LIBRARY_PATH`."""
    run_path = [f"-Wl,-rpath,{_LIB}"]
    if "," in str(_LIB):  # -Wl would split it
        run_path = ["-Xlinker", "-rpath", "-Xlinker", str(_LIB)]
    return [f"-L{_LIB}", *run_path, "-lams"]


def static_link_flags() -> list[str]:
    return [str(_LIB / "libams.a"), "-lm", "-ldl", "-lpthread"]


def for_shell(flag: str) -> str:
    """Escaped as pkg-config does it, so that an ordinary path also survives `$(...)`."""
    return re.sub(r"""[\s"'`$\\&|;<>()*?#]""", r"\\\g<0>", flag)


def check_embeddable() -> None:
    """Say why libams could not load this Python for a torch model or a device, if it could not."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folders = ("lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}")  # as in locate.c
    if not any(Path(sys.base_prefix, folder, name).exists() for folder in folders):
        raise AMSError(
            "compiled programs cannot use torch models, devices, balancing or the files of LLNL "
            f"AMS, since the Python in {sys.base_prefix} has no shared library ({name}). Install "
            f"it (on Debian: apt install {name.partition('.so')[0]}), or install AMS with a Python "
            "that was built with --enable-shared."
        )
