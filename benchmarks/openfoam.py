"""Runs OpenFOAM's counter-flow methane flame with its standard chemistry, with TDAC, and with AMS.

All have the same integrator settings, and AMS starts from an empty store. OpenFOAM's own methods
run two at a time, and AMS alone, with a core for the solver and one for training. OpenFOAM must be
on the PATH, with the library of examples/openfoam built.

The chemistry step is timed from the solver's own output, in the same way for all three: from the
line of the continuity equation to that of the first species. Two equations' assembly and one's
solution fall within it, which counts against the faster methods.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ams.arrays import Array
from end_to_end import EXAMPLES

sys.path.insert(0, str(EXAMPLES / "openfoam"))
import flame

AMS = [sys.executable, "-m", "ams_deploy"]
FIELDS = ("T", "CO2", "CO", "OH", "NO")


def set_up(case: Path, method: str, args: argparse.Namespace) -> None:
    flame.copy_tutorial(case, args.cells, args.end_time, "_TDAC" if "TDAC" in method else "")
    if method == "TDAC-ISAT-only":
        flame.set_entry(case / "constant/chemistryProperties", "reduction/active", "off")
    if method == "tighter":  # the standard model again, which shows how sensitive the flame is
        flame.set_entry(case / "constant/chemistryProperties", "odeCoeffs/relTol", 8e-5)
    if method == "AMS":
        flame.select_ams(case)


def run(case: Path, method: str) -> None:
    """Writes the seconds of the whole command and of each chemistry step to times.json."""
    command: list[str | Path] = ["reactingFoam", "-case", case]
    if method == "AMS":
        command = [*AMS, "run", "--store", case / "store", "--", *command]
    began, steps, step_began = time.perf_counter(), [], None
    with (
        (case / "log").open("w", buffering=1) as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as solver,
    ):
        for line in solver.stdout:
            now = time.perf_counter()
            if line.startswith("PIMPLE: iteration"):
                step_began = now
            elif step_began and "Solving for" in line:
                steps.append(now - step_began)
                step_began = None
            log.write(line)
    if solver.returncode:
        sys.exit((case / "log").read_text()[-3000:])
    times = {"whole": time.perf_counter() - began, "chemistry": steps}
    (case / "times.json").write_text(json.dumps(times))


def history(case: Path, monitor: str) -> Array:
    return np.loadtxt(case / "postProcessing" / monitor / "0" / "volFieldValue.dat").T


def history_error(case: Path, reference: Path, monitor: str) -> tuple[float, float]:
    """The largest error from the first write on, and that of the integral over the whole run."""
    (times, ours), (exact_times, exact) = history(case, monitor), history(reference, monitor)
    later = exact_times >= 0.05
    errors = np.interp(exact_times[later], times, ours) / exact[later] - 1
    integrals = ours @ np.diff(times, prepend=0), exact @ np.diff(exact_times, prepend=0)
    return np.abs(errors).max(), integrals[0] / integrals[1] - 1


def field_error(case: Path, reference: Path, name: str) -> float:
    """The largest error of any cell at any write, over the field's peak at that time."""

    def read(file: Path) -> Array:
        values = re.search(r"internalField[^(]*\(([^)]*)", file.read_text())[1]
        return np.array(values.split(), float)

    pairs = [
        (read(case / file.relative_to(reference)), read(file))
        for file in reference.glob(f"0.*/{name}")
    ]
    return max(np.abs(ours - exact).max() / exact.max() for ours, exact in pairs)


def report(case: Path, reference: Path) -> None:
    ours, exact = (json.loads((each / "times.json").read_text()) for each in (case, reference))
    chemistry, standard = sum(ours["chemistry"]), sum(exact["chemistry"])
    print(
        f"{case.name}: {len(ours['chemistry']):,} steps; chemistry {chemistry:.1f} s, "
        f"{standard / chemistry:.1f}x; whole solver {ours['whole']:.1f} s, "
        f"{exact['whole'] / ours['whole']:.1f}x"
    )
    if case == reference:
        return
    tails = [sum(each["chemistry"][-len(each["chemistry"]) // 4 :]) for each in (exact, ours)]
    print(f"  the chemistry of the last quarter of the steps: {tails[0] / tails[1]:.1f}x")
    peak, _ = history_error(case, reference, "peak")
    rate, heat = history_error(case, reference, "heat")
    print(f"  peak T within {peak:.3%}, heat release rate {rate:.3%}, total heat {heat:+.3%}")
    print(
        "  fields within", *(f"{name} {field_error(case, reference, name):.2%}" for name in FIELDS)
    )
    if (case / "store").exists():
        status = subprocess.check_output([*AMS, "status", "--store", case / "store", "--json"])
        (domain,) = json.loads(status)["domains"].values()
        print(f"  {domain['share']:.1%} of {domain['rows']:,} rows by the surrogate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["TDAC", "TDAC-ISAT-only", "AMS"]
    parser.add_argument("--methods", nargs="+", choices=[*usual, "tighter"], default=usual)
    parser.add_argument("--cells", type=int, nargs=2, default=(50, 20))
    parser.add_argument("--end-time", type=float, default=0.15)
    parser.add_argument("--keep", type=Path, help="keep the runs here, and reuse the finished ones")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).absolute()
        methods = ["standard", *args.methods]

        def run_once(method: str) -> None:
            if not (folder / method / "times.json").exists():
                set_up(folder / method, method, args)
                run(folder / method, method)

        with ThreadPoolExecutor(2) as threads:  # each of these takes one core
            list(threads.map(run_once, [method for method in methods if method != "AMS"]))
        for method in methods:
            run_once(method)
            report(folder / method, folder / "standard")


if __name__ == "__main__":
    main()
