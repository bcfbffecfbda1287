"""A binary and a model on a machine that has no Python and no store."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ams
from ams.compiled import install
from compilers import PROGRAMS, need
from support import ams_command, linear_model, publish, run


@pytest.fixture
def static_binary():
    flags = shlex.split(ams_command("config", "--cflags", "--libs", "--static").stdout)
    linked = run([need("gcc"), "-static", PROGRAMS / "shipped.c", "-o", "sim", *flags])
    assert not linked.stderr  # glibc warns of functions that would need its shared libraries
    return Path("sim").absolute()


def counts(command, **variables):
    done = run(command, env=variables)
    assert not done.stderr
    return tuple(map(int, done.stdout.split()))


def test_a_static_binary_runs_a_shipped_model_in_an_empty_environment(static_binary, store_writer):
    publish(store_writer, linear_model([[0, 2]]))
    Path("machine").mkdir()
    ams_command("store", "export", "--format", "native", "-o", "machine/models")
    shutil.rmtree(store_writer.root)
    shutil.move(static_binary, "machine")
    files = sorted(Path("machine").rglob("*"))
    # Where the kernel allows user namespaces, that folder is all that the program sees.
    confined = [need("unshare"), "--map-root-user", "--root", "machine", "./sim"]
    if subprocess.run(confined, capture_output=True, env={}).returncode:
        confined = [need("env"), "--chdir", "machine", "./sim"]

    answered, audits, wrong = counts(confined, AMS_MODELS="models")
    assert answered > 15_000 and answered + audits == 20_000 and audits > 100 and wrong == 0
    assert counts(confined) == counts(confined, AMS_MODELS="models", AMS_MODE="off") == (0, 0, 0)
    changed = run([*confined, "other physics"], env={"AMS_MODELS": "models"})
    assert changed.stdout.split()[::2] == ["0", "0"] and "withdrawn" in changed.stderr
    assert sorted(Path("machine").rglob("*")) == files


def test_a_static_binary_says_what_needs_python(static_binary):
    assert "a static libams" in run([static_binary], 1, env={"AMS_KERNEL": "numpy"}).stdout


def test_a_static_binary_starts_the_relay_of_the_ams_on_its_path(static_binary, broker, tmp_path):
    path = Path(sys.executable).parent
    counts(
        [static_binary],
        AMS_BROKER=os.environ["AMS_BROKER"],
        PATH=str(path),
        TMPDIR=str(tmp_path),
        AMS_NAMESPACE=os.environ.get("AMS_NAMESPACE", ""),
    )
    ams_command("stage", "--until-idle", "--store", "store")
    assert len(ams.Store("store").read("d")[0]) == 20_000


def test_the_soname_has_a_version_and_a_binary_that_asks_for_none_runs():
    def needed(*flags):
        run([need("gcc"), *install.compile_flags(), PROGRAMS / "shipped.c", "-o", "sim", *flags])
        assert counts(["./sim"]) == (0, 0, 0)
        return re.findall(r"NEEDED.*\[(libams.*)]", run([need("readelf"), "-d", "sim"]).stdout)

    assert needed(*install.link_flags()) == ["libams.so.1"]
    # The linker takes a name from a library whose soname has no version, as in the first release.
    archive = install.static_link_flags()
    run(["gcc", "-shared", "-Wl,-soname,libams.so,-u,AMSOpen", *archive, "-o", "earlier.so"])
    assert needed("earlier.so", f"-Wl,-rpath,{install.FORTRAN_SOURCE.parent}") == ["libams.so"]
