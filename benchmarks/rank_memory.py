"""Peak memory of a rank that learns, beside the same program without AMS and with torch."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import json, sys, time
import numpy as np

def physics(x, y):
    time.sleep(2e-5 * len(x))
    return np.exp(x * y), 2 + np.sin(x + y), 1 + x

calls = 3
if sys.argv[1] == "ams":
    import ams
    physics, calls = ams.surrogate("d", rtol=1e-3)(physics), 5000
elif sys.argv[1] == "torch":
    import torch

rng = np.random.default_rng(0)
for _ in range(calls):
    physics(*rng.random((2, 4096)))
share = physics.stats().share if sys.argv[1] == "ams" else 0
status = dict(line.split(":") for line in open("/proc/self/status"))
print(json.dumps([int(status["VmHWM"].split()[0]) / 1024, "torch" in sys.modules, share]))
"""


def measure(kind: str, *launcher: str) -> tuple[float, bool, float]:
    command = [*launcher, sys.executable, "-c", PROGRAM, kind]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main() -> None:
    plain, torch = measure("plain")[0], measure("torch")[0]
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder, "store"))
        peak, has_torch, share = measure(
            "ams", sys.executable, "-m", "ams_deploy", "run", "--store", store, "--"
        )
    print(f"plain program: {plain:.1f} MiB; importing torch adds {torch - plain:.1f} MiB")
    print(
        f"AMS adds {peak - plain:.1f} MiB, {(peak - plain) / (torch - plain):.2f} of that "
        f"({share:.1%} of rows by the surrogate; torch imported: {has_torch})"
    )


if __name__ == "__main__":
    main()
