"""Programs in C, C++ and Fortran. Those in C, and the library under them, run with sanitizers."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import ams
from ams.model.file import encode_model
from ams_deploy.status.reading import read_status
from ams_deploy.status.remedies import remedy
from compilers import COMPILED, PROGRAMS, SANITIZERS, build, build_library, marked_model
from servers import mpiexec
from support import ams_command, drain, linear_model, publish, run, stored_rows, wait_for

# A memory log takes an executor to Python, and a configuration of LLNL AMS the whole library.
RUNTIMES = {
    "core": {},
    "an executor in Python": {"AMS_MEMORY_LOG": "memory.log"},
    "all in Python": {"AMS_OBJECTS": "objects.json"},
}


@pytest.fixture(autouse=True)
def model_file(clean_environment):
    Path("model.safetensors").write_bytes(encode_model(marked_model()))
    Path("objects.json").write_text('{"ml_models": {}, "domain_models": {}}')


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """calls.c, cells.c and host.c, with a build of the library of their own."""
    site = tmp_path_factory.mktemp("sanitized")
    library = build_library(site, *SANITIZERS)
    return {
        name: build(PROGRAMS / f"{name}.c", site, *SANITIZERS, "-fopenmp", library=library)
        for name in ("calls", "cells", "host")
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
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_functions_of_the_header(sanitized, scenario, runtime):
    passes(sanitized["calls"], scenario, **RUNTIMES[runtime])


@pytest.mark.parametrize(
    "scenario",
    ["plain_cells", "integers_on_a_grid", "correction_and_counters", "smooth_and_derivatives"],
)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_physics_of_one_cell_and_the_correction(sanitized, scenario, runtime):
    passes(sanitized["cells"], scenario, **RUNTIMES[runtime])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_names_monitors_and_the_language_reach_the_status(sanitized, store_writer, runtime):
    passes(sanitized["cells"], "names_and_monitors", **RUNTIMES[runtime])
    drain(store_writer.root)
    assert store_writer.domain("d").schema.output_names() == [
        *('flux "F"[:, 0]', 'flux "F"[:, 1]', "\N{GREEK SMALL LETTER RHO}")
    ]
    status = read_status(store_writer)
    assert sorted(status.monitors.timers) == ["eos", "step"]
    assert status.monitors.counts == {"iterations": 7}
    assert "call `AMSSetTolerance`" in remedy("no_model", status.domains[0], status)[1]


def test_a_rank_collects_and_takes_up_a_model_without_python(sanitized, store_writer, spawn):
    command, pipe = [sanitized["host"], "learns"], subprocess.PIPE
    process = spawn(command, stdout=pipe, stderr=pipe, env=os.environ | {"AMS_LOG_LEVEL": "info"})
    wait_for(lambda: drain(store_writer.root).rows or process.poll() is not None)
    exact = linear_model(
        marked_model().layers[0].weight[:3], schema=store_writer.domain("d").schema
    )
    publish(store_writer, exact)
    output, log = process.communicate()
    assert output == "passed\n", log
    assert re.fullmatch(r"\[AMS:INFO:.+:0:\d+\] [-\d]+ [:\d]+,\d{3} d: using model 1\n", log)
    assert set(stored_rows(store_writer.root).provenance["reason"]) == {0, 3, 4}


def test_a_rank_starts_its_relay_and_needs_only_the_broker(sanitized, broker, tmp_path):
    passes(sanitized["calls"], "tolerances", TMPDIR=str(tmp_path))
    ams_command("stage", "--until-idle", "--store", "store")
    assert len(ams.Store("store").read("état")[0]) == 7


def test_a_broker_that_cannot_be_used_is_named(sanitized, tmp_path):
    command, variables = [sanitized["calls"], "tolerances"], {"TMPDIR": str(tmp_path)}
    assert "neither a URL" in run(command, 9, env=variables | {"AMS_BROKER": "typo"}).stderr
    said = run(command, env=variables | {"AMS_BROKER": "amqp://a:secret@127.0.0.1:port"}).stderr
    assert "address is unusable" in said and "secret" not in said and "wait in" in said


def test_the_log_goes_where_the_variables_say(sanitized):
    Path("model.safetensors").write_bytes(b"\x1b no model")
    variables = {"AMS_LOG_DIR": "logs/new", "AMS_LOG_PREFIX": "sim<RID>", "PMI_RANK": "3"}
    run([sanitized["calls"], "layouts"], 9, env=variables)  # whose answers lack the model's mark
    log = Path(f"logs/new/sim.{os.uname().nodename}.3.log").read_text()
    assert log.startswith("[AMS:ERROR:") and "damaged" in log and "the physics answers" in log


def test_a_tolerance_and_a_unicode_name_reach_the_store(sanitized, store, store_writer):
    passes(sanitized["calls"], "tolerances")
    drain(store)
    with store_writer.catalog.reading() as catalog:
        tolerance = catalog.domains()["état"].tolerance
    assert (tolerance.rtol, tolerance.risk) == ((1e-2, 1e-2, 1e-4), 0.05)


def test_a_rank_file_is_whole_after_an_exit_without_finalize(sanitized):
    [name] = passes(sanitized["calls"], "database")
    with h5py.File(name) as file:
        assert file["input_data"].shape == (14, 4)
        assert file["output_data"][13].tolist() == [24, 2, 36]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_signals_and_the_locale_stay_the_hosts(sanitized, store, runtime):
    hostile = {"PYTHONHOME": "/nowhere", "PYTHONFAULTHANDLER": "1", "LC_ALL": "C.UTF-8"}
    passes(sanitized["host"], "settings", AMS_RUN="supervised", **hostile, **RUNTIMES[runtime])


@pytest.mark.parametrize("scenario", ["traps", "threads"])
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_floating_point_traps_and_threads(sanitized, store, scenario, runtime):
    passes(sanitized["host"], scenario, **RUNTIMES[runtime])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_torch_model_leaves_the_hosts_openmp_alone():
    layer = marked_model().layers[0]

    def forward(x):
        answers = x @ torch.tensor(layer.weight).T.double() + torch.tensor(layer.bias)
        return answers[:, :3], answers[:, 3:]

    torch.jit.trace(forward, torch.ones(2, 4).double()).save("model.pt")
    passes(build(PROGRAMS / "host.c", ".", "-fopenmp"), "torch_model")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_rows_arrive_after_an_exit_inside_the_physics(sanitized, store, runtime):
    # The leak checker cannot see the frames of the Python call that is still under way.
    passes(sanitized["host"], "exits", ASAN_OPTIONS="detect_leaks=0", **RUNTIMES[runtime])
    assert sorted(stored_rows(store).inputs[:, 1]) == list(range(7))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_rows_arrive_once_from_forks_that_never_finalize(store, runtime):
    # GCC 12's ASan does not lock its allocator over a fork, so a child hangs if another thread was
    # allocating. This runs with glibc's allocator, which does, and has it overwrite freed memory.
    host = build(PROGRAMS / "host.c", ".", "-fopenmp")
    passes(host, "forks", MALLOC_PERTURB_="165", **RUNTIMES[runtime])
    drain(store)
    inputs, outputs = ams.Store(store).read("d")
    assert sorted(inputs[:, 1]) == sorted(3 * list(range(7)))
    np.testing.assert_array_equal(outputs[:, 2], inputs[:, 0] + 2 * inputs[:, 3])


def test_a_balanced_executor_on_the_programs_own_mpi():
    launcher, prefix = mpiexec(2), Path(sys.prefix)
    mpi = [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    program = build(PROGRAMS / "ranks.c", ".", *mpi)
    for arguments in ([], ["too early"]):
        assert run([*launcher, program, *arguments], timeout=100).stdout.count("passed") == 2


def test_the_cpp_layer():
    passes(build(PROGRAMS / "layer.cpp", ".", *SANITIZERS))


def test_the_fortran_module():
    flags = ["-O2", "-ffpe-trap=invalid,zero,overflow", "-Wno-function-elimination"]
    passes(build(PROGRAMS / "arrays.f90", ".", *flags))


def test_fortran_subroutines_of_one_cell(store_writer):
    passes(build(PROGRAMS / "by_cell.f90", ".", "-O2", "-Wno-function-elimination"))
    drain(store_writer.root)
    schema = store_writer.domain("matrices").schema
    assert schema.output_names()[:2] == ["flag", "A[:, 0]"] and schema.outs[0].dtype == "int64"


def test_the_version_is_the_packages():
    header = (COMPILED / "include/ams.h").read_text()
    for text in (header, (COMPILED / "fortran/ams.f90").read_text()):
        assert ".".join(re.findall(r"AMS_VERSION_\w+[ =]+(\d+)", text)) == version("ams-surrogate")
