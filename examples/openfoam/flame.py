# SPDX-License-Identifier: GPL-3.0-or-later
"""Sets up OpenFOAM's tutorial of a counter-flow methane flame with GRI-Mech 3.0, for AMS.

python flame.py case && ams run -- reactingFoam -case case
"""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

RTOL, ATOL = 3e-3, 3e-7
# The tutorial's solver, seulex, takes more than twice as long for this accuracy.
INTEGRATOR = "{ solver rodas34; relTol 1e-4; absTol 1e-10; }"
# Each step's peak temperature and total heat release go to postProcessing/.
MONITORS = """{
    peak { type volFieldValue; libs (fieldFunctionObjects); operation max; fields (T);
           writeFields false; log false; }
    heat { $peak; operation volIntegrate; fields (Qdot); }
}"""


def set_entry(file: Path, entry: str, value: object) -> None:
    command = ["foamDictionary", file, "-entry", entry, "-set", str(value)]
    subprocess.run(command, check=True, capture_output=True)


def copy_tutorial(case: Path, cells: tuple[int, int], end_time: float, suffix: str = "") -> None:
    """With its own chemistry model. The `suffix` _TDAC gives the tutorial that has ISAT."""
    tutorials = os.environ.get("FOAM_TUTORIALS") or Path(os.environ["WM_PROJECT_DIR"], "tutorials")
    name = f"combustion/reactingFoam/laminar/counterFlowFlame2D_GRI{suffix}"
    shutil.copytree(Path(tutorials, name), case)
    block = f"(hex (0 1 2 3 4 5 6 7) ({cells[0]} {cells[1]} 1) simpleGrading (1 1 1))"
    set_entry(case / "system/blockMeshDict", "blocks", block)
    set_entry(case / "system/controlDict", "endTime", end_time)
    set_entry(case / "system/controlDict", "writeInterval", min(0.05, end_time))
    set_entry(case / "system/controlDict", "functions", MONITORS)
    set_entry(case / "constant/chemistryProperties", "odeCoeffs", INTEGRATOR)
    # TDAC crashes when rodas34 begins a cell with a longer sub-step.
    set_entry(case / "constant/chemistryProperties", "maxChemicalTimeStep", 1e-5)
    subprocess.run(["blockMesh", "-case", case], check=True, stdout=subprocess.DEVNULL)


def select_ams(case: Path, rtol: float = RTOL, atol: float = ATOL) -> None:
    """All that a case of your own needs."""
    set_entry(case / "system/controlDict", "libs", "(amsChemistry)")
    selection = f"{{ solver ode; method AMS; rtol {rtol}; atol {atol}; }}"
    set_entry(case / "constant/chemistryProperties", "chemistryType", selection)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path, help="a new folder")
    parser.add_argument("--cells", type=int, nargs=2, default=(50, 20))
    parser.add_argument("--end-time", type=float, default=0.15)
    args = parser.parse_args()
    copy_tutorial(args.case, args.cells, args.end_time)
    select_ams(args.case)
