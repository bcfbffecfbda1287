"""What collecting adds to a small call, beside the same call with `AMS_MODE=off`.

The time is the wall time of many calls and of closing the executor, so the work of the
background threads counts.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import ams
from ams_deploy.broker.private import PrivateBroker
from ams_deploy.broker.setup import BrokerOptions

CALLS, ROWS, REPEATS = 50_000, 8, 5


def microseconds(**environment: str) -> float:
    os.environ.update({"AMS_STORE": "", "AMS_BROKER": "", "AMS_MODE": "collect"} | environment)
    ins, outs = list(np.ones((2, ROWS))), list(np.ones((3, ROWS)))
    with ams.Executor("bench", rtol=1e-3) as executor:
        began = time.perf_counter()
        for _ in range(CALLS):
            executor.execute(lambda *_: None, ins, outs=outs)
    return (time.perf_counter() - began) / CALLS * 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        broker = PrivateBroker(Path(folder, "broker"))
        broker.start(BrokerOptions())
        settings = {
            "off": {"AMS_MODE": "off"},
            "directory": {"AMS_STORE": folder},
            "broker": {"AMS_BROKER": str(broker.credentials), "AMS_SPOOL": folder},
        }
        try:
            runs = [
                {name: microseconds(**each) for name, each in settings.items()}
                for _ in range(REPEATS)
            ]
        finally:
            broker.stop()
    off = statistics.median(run["off"] for run in runs)
    print(f"a call of {ROWS} rows, 2 inputs and 3 outputs, not collecting: {off:.1f} us")
    for name in ("directory", "broker"):
        added = sorted(run[name] - run["off"] for run in runs)
        middle = statistics.median(added)
        print(
            f"collecting through the {name} adds {middle:.1f} us "
            f"({added[0]:.1f} to {added[-1]:.1f}), {1 + middle / off:.2f}x"
        )


if __name__ == "__main__":
    main()
