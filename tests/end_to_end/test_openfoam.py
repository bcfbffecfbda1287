"""Stock reactingFoam with the library of examples/openfoam, wherever OpenFOAM is active."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, ams_command, run

EXAMPLE = ROOT / "examples/openfoam"
flame = runpy.run_path(str(EXAMPLE / "flame.py"))


def with_openfoam(path):
    """CI leaves its programs off the PATH of other tests, since it has an MPI of its own."""
    return f"{path}:{os.environ['FOAM_APPBIN']}"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not os.environ.get("WM_PROJECT_DIR"):
        pytest.skip("activate OpenFOAM to run this test")
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("openfoam") / "source")
    path = f"{Path(sys.executable).parent}:{with_openfoam(os.environ['PATH'])}"
    run(
        ["wmake", "libso"],
        cwd=folder,
        env=os.environ | {"FOAM_USER_LIBBIN": str(folder), "PATH": path},
    )
    return folder


@pytest.fixture
def cases(library, monkeypatch):
    """A coarse flame, with standard chemistry in `standard` and with AMS in `learnt`."""
    monkeypatch.setenv("PATH", with_openfoam(os.environ["PATH"]))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library), prepend=":")
    flame["copy_tutorial"](Path("standard"), (20, 2), 0.02)
    flame["select_ams"](shutil.copytree("standard", Path("learnt")))


def last(case, monitor):
    return np.loadtxt(Path(case, "postProcessing", monitor, "0/volFieldValue.dat"))[-1, 1]


def status():
    return json.loads(ams_command("status", "--json").stdout)["domains"]["chemistry"]


def test_a_flame_is_learnt_and_burns_as_with_standard_chemistry(cases):
    run(["reactingFoam", "-case", "standard"])
    for _ in range(2):  # the first run is too short to be sure of a model before its end
        shutil.rmtree("learnt/postProcessing", ignore_errors=True)
        summary = ams_command("run", "--", "reactingFoam", "-case", "learnt").stderr
    assert last("learnt", "peak") == pytest.approx(last("standard", "peak"), rel=0.01)
    assert last("learnt", "heat") == pytest.approx(last("standard", "heat"), rel=0.01)
    assert status()["surrogate_rows"] > 100 and "CH4" in [
        each["output"] for each in status()["bias"]
    ]
    assert "missed" not in summary


def test_in_parallel_each_rank_takes_part(cases):
    # This launcher of MPICH opens no port.
    launcher = Path(os.environ["WM_PROJECT_DIR"], "bin/mpiexec.gforker")
    if not launcher.exists():
        pytest.skip("this OpenFOAM has no MPICH")
    for entry, value in (
        ("numberOfSubdomains", 2),
        ("method", "simple"),
        ("coeffs", "{ n (2 1 1); }"),
    ):
        flame["set_entry"](Path("learnt/system/decomposeParDict"), entry, value)
    flame["set_entry"](Path("learnt/system/controlDict"), "endTime", 1e-4)
    run(["decomposePar", "-case", "learnt"])
    ams_command(
        "run",
        "--mode",
        "collect",
        "--",
        launcher,
        "-n",
        2,
        "reactingFoam",
        "-parallel",
        "-case",
        "learnt",
    )
    assert status()["ranks"] == 2 and status()["stored_rows"] == status()["rows"] > 500


def test_the_integrator_is_tightened_and_a_bad_tolerance_is_named(cases):
    properties = Path("learnt/constant/chemistryProperties")
    flame["set_entry"](Path("learnt/system/controlDict"), "endTime", 2e-6)
    flame["set_entry"](properties, "odeCoeffs/relTol", 0.1)
    assert (
        "tightening odeCoeffs.relTol to 0.0003" in run(["reactingFoam", "-case", "learnt"]).stdout
    )
    flame["set_entry"](properties, "chemistryType/rtol", -1)
    assert "rtol" in run(["reactingFoam", "-case", "learnt"], 1).stderr
