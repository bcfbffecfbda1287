"""Prints pip constraints that hold each dependency at its lower bound in pyproject.toml.

What those depend on stays at its tested version. So does torch, whose other releases would bring
gigabytes of CUDA libraries.
"""

import tomllib
from pathlib import Path

root = Path(__file__).parent.parent
tested = (root / "constraints.txt").read_text().splitlines()
declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]

pins = dict(line.lower().split("==") for line in tested if not line.startswith("#"))
pins |= dict(each.lower().split(">=") for each in declared if not each.startswith("torch>="))
del pins["pydantic_core"]  # pydantic names the one release that it works with
print("\n".join(f"{name}=={version}" for name, version in pins.items()))
