"""From a source archive to a wheel to a new environment, and the flags that build against it."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from ams.compiled import install
from ams.errors import AMSError
from compilers import need
from support import ROOT, ams_command, run

EXAMPLES = ROOT / "examples/compiled"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-cache-dir"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    built = shutil.ignore_patterns("lib", "*.so", "__pycache__")
    for name in ("ams", "stage", "train", "orchestrator", "deploy"):
        shutil.copytree(ROOT / name, folder / "tree" / name, ignore=built)
    for name in (
        "pyproject.toml",
        "setup.py",
        "MANIFEST.in",
        "README.md",
        "LICENSE",
        "CMakeLists.txt",
    ):
        shutil.copy(ROOT / name, folder / "tree")
    sdist = "from setuptools.build_meta import build_sdist; build_sdist('..')"
    run([sys.executable, "-c", sdist], cwd=folder / "tree")
    shutil.rmtree(folder / "tree")
    run([*PIP, "wheel", *OFFLINE, "--no-build-isolation", *folder.glob("*.tar.gz")], cwd=folder)
    return next(folder.glob("*.whl"))


def environment_with(wheel, name, *options):
    """It borrows the dependencies from this one, and names its interpreter at every start."""
    prefix = Path(name).absolute()
    run([sys.executable, "-m", "venv", "--without-pip", *options, prefix])
    run([*PIP, "--python", prefix / "bin/python", "install", *OFFLINE, "--no-compile", wheel])
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    lines = [*site.getsitepackages(), "import os, sys; os.write(2, os.fsencode(sys.prefix))"]
    (packages / "borrowed.pth").write_text("\n".join(lines))
    return prefix


def shell(prefix, line):
    path = f"{prefix / 'bin'}:{os.environ['PATH']}"
    return run(["bash", "-ec", line], env={"PATH": path, "EXAMPLES": EXAMPLES})


NEEDS_PYTHON = {"AMS_KERNEL": "numpy"}


def runs_in(prefix, program):
    assert not run([program, 1], env={}).stderr
    done = run([program, 1], env=NEEDS_PYTHON)
    assert "answered 0 of 500 rows" in done.stdout
    assert set(done.stderr.replace(str(prefix), "|")) == {"|"}


def test_a_wheel_in_an_environment_of_its_own(wheel):
    need("gfortran")
    prefix = environment_with(wheel, "élan,2", "--copies")
    shell(
        prefix,
        """
        echo '#include <ams.h>
            int main(void) { return AMSInit() || AMSFinalize(); }' > x.c
        cc x.c $(ams config --cflags --libs)
        cp "$(ams config --fortran-source)" .
        gfortran ams.f90 "$EXAMPLES/emission.f90" -o emission $(ams config --libs)
        """,
    )
    run(["./a.out"], env={})
    runs_in(prefix, "./emission")
    run([prefix / "bin/python", "-c", "import ams.core.binding"])

    nowhere = {"AMS_PYTHON": "/nowhere"}
    run(["./emission", 1], env=nowhere)
    absent = subprocess.run(["./emission"], env=nowhere | NEEDS_PYTHON, capture_output=True)
    assert absent.returncode == 1 and b"AMS_PYTHON is /nowhere" in absent.stdout


def test_a_path_with_a_space_and_a_target_folder(wheel):
    prefix = environment_with(wheel, "my env")
    shell(prefix, 'eval cc "$EXAMPLES/eos.c" -o eos "$(ams config)" -lm')
    runs_in(prefix, "./eos")

    target = Path("elsewhere").absolute()
    run([*PIP, "--python", prefix / "bin/python", "install", *OFFLINE, "--target", target, wheel])
    shutil.rmtree(next(prefix.glob("lib/*/site-packages/ams")))
    shell(prefix, f"PYTHONPATH={target} {target}/bin/ams config > flags")
    shell(prefix, 'cc "$EXAMPLES/eos.c" -o eos $(cat flags) -lm')
    runs_in(prefix, "./eos")


@pytest.mark.parametrize(
    "lines",
    [
        "#!/usr/bin/env python{version}",  # conda-pack
        "#!/bin/sh /opt/spack/bin/sbang\n#!{python}",
    ],
)
def test_python_is_found_in_the_layouts_of_conda_pack_and_spack(wheel, lines):
    prefix, package = environment_with(wheel, "python"), Path("py-ams").absolute()
    install_there = ["install", *OFFLINE, "--ignore-installed", "--prefix", package, wheel]
    run([*PIP, "--python", prefix / "bin/python", *install_there])
    version = sysconfig.get_python_version()
    script = lines.format(version=version, python=prefix / "bin/python")
    (package / "bin/ams").write_text(script + "\nimport sys\n")
    (compiled,) = package.glob("lib/*/site-packages/ams/compiled")
    flags = [f"-I{compiled}/include", f"-L{compiled}/lib", f"-Wl,-rpath,{compiled}/lib", "-lams"]
    run(["cc", EXAMPLES / "eos.c", "-o", "eos", *flags, "-lm"])
    path = {"PATH": str(prefix / "bin")} if "env" in lines else {}
    assert str(prefix) in run(["./eos", 1], env=NEEDS_PYTHON | path).stderr


def test_cmake_alone_builds_and_installs_the_core():
    tools = Path("tools").absolute()  # a PATH with no Python
    tools.mkdir()
    compilers = ("cc", "gcc", "g++", "gfortran", "as", "ld", "ar", "objcopy")
    for name in (*compilers, "cmake", "make", "sh", "sed", "cat", "dirname", "uname"):
        (tools / name).symlink_to(need(name))
    prefix = Path("my prefix").absolute()

    def cmake(*words):
        run([tools / "cmake", *words], env={"PATH": str(tools)})

    cmake("-S", ROOT, "-B", "core", f"-DCMAKE_INSTALL_PREFIX={prefix}")
    cmake("--build", "core", "-j2")
    cmake("--install", "core")
    shutil.rmtree("core")
    for static in ("OFF", "ON"):
        cmake(
            "-S", EXAMPLES, "-B", static, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DAMS_STATIC={static}"
        )
        cmake("--build", static, "-j2")
        if static == "ON":
            shutil.rmtree(prefix)
        for program in ("eos", "chain", "emission"):
            assert "answered 0 of" in run([f"{static}/{program}", 1], env={}).stdout


def test_ams_config_prints_each_part():
    flags = ams_command("config", "--libs", "--fortran-source", "--cflags").stdout.split()
    assert flags[0].startswith("-I") and flags[1].endswith("ams.f90") and flags[-1] == "-lams"


def test_a_python_that_cannot_be_embedded_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    with pytest.raises(AMSError, match=r"has no shared library.*--enable-shared"):
        install.check_embeddable()
