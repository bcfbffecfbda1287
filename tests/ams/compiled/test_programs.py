"""Programs in C, C++ and Fortran. Those in C, and the library under them, run with sanitizers."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import ams
from ams.model.file import encode_model
from compilers import PROGRAMS, SANITIZERS, build, marked_model, need
from servers import mpiexec
from support import ROOT, drain, run

SOURCES = ROOT / "ams/compiled/csrc"


@pytest.fixture(autouse=True)
def model_file(clean_environment):
    Path("model.safetensors").write_bytes(encode_model(marked_model()))


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """calls.c and host.c, with a build of the library of their own."""
    site = tmp_path_factory.mktemp("sanitized")
    library = site / "ams/compiled/lib"
    library.mkdir(parents=True)
    shutil.copy(SOURCES.parent / "embedding.py", library.parent)
    variables = sysconfig.get_config_vars()
    flags = [
        *("-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", *SANITIZERS),
        *(f"-isystem{sysconfig.get_path('include')}", f"-isystem{np.get_include()}"),
        f"-I{SOURCES.parent / 'include'}",
        f'-DAMS_EDITABLE_PYTHON="{sys.executable}"',
        f'-DAMS_LIBPYTHON="libpython{variables["LDVERSION"]}.so.1.0"',
        f'-DAMS_MULTIARCH="{variables.get("MULTIARCH") or ""}"',
    ]
    engine = {SOURCES / f"{name}.c" for name in ("engine", "execute", "guest")}
    for name, files in ("libams", set(SOURCES.glob("*.c")) - engine), ("libams_engine", engine):
        run([need("gcc"), *flags, "-fvisibility=hidden", *files, "-o", library / f"{name}.so"])
    return {
        name: build(PROGRAMS / f"{name}.c", site, *SANITIZERS, "-fopenmp", library=library)
        for name in ("calls", "host")
    }


def passes(*command, **variables):
    """The program's other lines of output. It gets no variables but AMS's and these."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("AMS_")}
    done = run(command, env=ours | variables, timeout=100)
    *lines, last = done.stdout.splitlines()
    assert last == "passed"
    return lines


@pytest.mark.parametrize(
    "scenario", ["layouts", "grids", "bad_calls", "bad_arguments", "allocators"]
)
def test_the_functions_of_the_header(sanitized, scenario):
    passes(sanitized["calls"], scenario)


def test_a_tolerance_and_a_unicode_name_reach_the_store(sanitized, store, archive):
    passes(sanitized["calls"], "tolerances")
    drain(store)
    with archive.catalog.reading() as catalog:
        tolerance = catalog.domains()["état"].tolerance
    assert (tolerance.rtol, tolerance.risk) == ((1e-2, 1e-2, 1e-4), 0.05)


def test_a_rank_file_is_whole_after_an_exit_without_finalize(sanitized):
    [name] = passes(sanitized["calls"], "database")
    with h5py.File(name) as file:
        assert file["input_data"].shape == (14, 4)
        assert file["output_data"][13].tolist() == [24, 2, 36]


def test_signals_and_the_locale_stay_the_hosts(sanitized, store):
    hostile = {"PYTHONHOME": "/nowhere", "PYTHONFAULTHANDLER": "1", "LC_ALL": "C.UTF-8"}
    passes(sanitized["host"], "settings", AMS_RUN="supervised", **hostile)


@pytest.mark.parametrize("scenario", ["traps", "threads"])
def test_floating_point_traps_and_threads(sanitized, store, scenario):
    passes(sanitized["host"], scenario)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_torch_model_leaves_the_hosts_openmp_alone():
    layer = marked_model().layers[0]

    def forward(x):
        answers = x @ torch.tensor(layer.weight).T.double() + torch.tensor(layer.bias)
        return answers[:, :3], answers[:, 3:]

    torch.jit.trace(forward, torch.ones(2, 4).double()).save("model.pt")
    passes(build(PROGRAMS / "host.c", ".", "-fopenmp"), "torch_model")


def test_rows_arrive_once_from_forks_that_never_finalize(sanitized, store):
    # The leak checker takes the threads that a fork leaves behind for leaks.
    passes(sanitized["host"], "exits", ASAN_OPTIONS="detect_leaks=0")
    drain(store)
    inputs, outputs = ams.Store(store).read("d")
    assert sorted(inputs[:, 1]) == sorted(3 * list(range(7)))
    np.testing.assert_array_equal(outputs[:, 2], inputs[:, 0] + 2 * inputs[:, 3])


def test_a_balanced_executor_on_the_programs_own_mpi():
    launcher, prefix = mpiexec(2), Path(sys.prefix)
    mpi = [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    done = run([*launcher, build(PROGRAMS / "ranks.c", ".", *mpi)], timeout=100)
    assert done.stdout.count("passed") == 2


def test_the_cpp_layer():
    passes(build(PROGRAMS / "layer.cpp", ".", *SANITIZERS))


def test_the_fortran_module():
    flags = ["-O2", "-ffpe-trap=invalid,zero,overflow", "-Wno-function-elimination"]
    passes(build(PROGRAMS / "arrays.f90", ".", *flags))
