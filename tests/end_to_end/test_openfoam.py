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
    flame["copy_tutorial"](Path("standard"), (20, 2), 0.1)
    flame["select_ams"](shutil.copytree("standard", Path("learnt")))


def results(case):
    """The last peak temperature, and the heat that the whole run has released."""
    peak, heat = (
        np.loadtxt(f"{case}/postProcessing/{x}/0/volFieldValue.dat") for x in ("peak", "heat")
    )
    shutil.rmtree(f"{case}/postProcessing")
    return peak[-1, 1], heat[:, 1] @ np.diff(heat[:, 0], prepend=0)


def status():
    return json.loads(ams_command("status", "--json").stdout)["domains"]["chemistry"]


@pytest.mark.timeout(400)
def test_a_flame_is_learnt_and_burns_as_with_standard_chemistry(cases):
    run(["reactingFoam", "-case", "standard"])
    exact = results("standard")
    for _ in range(2):  # the first run is too short to be sure of a model before its end
        ams_command("run", "--", "reactingFoam", "-case", "learnt")
        # On so few cells and such long steps, runs differ from the standard one by up to 1%.
        assert results("learnt") == pytest.approx(exact, rel=0.03)
    assert status()["surrogate_rows"] > 100 and "CH4" in [
        each["output"] for each in status()["bias"]
    ]


def test_without_a_model_it_is_standard_chemistry(cases):
    for case in ("standard", "learnt"):
        flame["set_entry"](Path(case, "system/controlDict"), "endTime", 0.02)
        run(["reactingFoam", "-case", case])
    assert results("learnt") == pytest.approx(results("standard"), rel=1e-3)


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
    # conda-forge's solvers look for this library in a folder of another name.
    preloaded = ":".join(map(str, launcher.parent.parent.glob("lib/mpich*/libPstream.so")))
    solver = ["env", f"LD_PRELOAD={preloaded}", "reactingFoam", "-parallel", "-case", "learnt"]
    run(["decomposePar", "-case", "learnt"])
    ams_command("run", "--mode", "collect", "--", launcher, "-n", 2, *solver)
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
