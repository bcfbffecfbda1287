"""The native kernel. Everything else about the build is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("ams/inference/csrc")

setup(
    ext_modules=[
        Extension(
            "ams.inference._kernel",
            sources=sorted(str(path) for path in SOURCES.glob("*.c")),
            depends=sorted(str(path) for path in SOURCES.glob("*.h")),
            # No -march: the instruction set is chosen at run time. No -ffast-math: the gate
            # relies on NaN.
            extra_compile_args=["-O3", "-ffp-contract=fast", "-fno-math-errno", "-Wall"],
            libraries=["m"],
            optional=True,  # without a compiler, the NumPy twin serves
        )
    ]
)
