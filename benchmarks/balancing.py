"""Two MPI ranks with every miss on the first, with balancing and without.

The physics is the real-gas example's. The model is a stand-in that refuses the first rank's rows.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ams

ROWS, CALLS = 2048, 10


def rank_main(model: str, repeats: int) -> None:
    from mpi4py import MPI

    sys.path.insert(0, str(Path(__file__).parent.parent / "examples" / "real_gas"))
    import sim_mpi

    comm, random = MPI.COMM_WORLD, np.random.default_rng(0)
    density = random.uniform(*((200, 300) if comm.rank == 0 else (100, 190)), ROWS)
    ins, outs = [density, random.uniform(4.5e5, 5.5e5, ROWS)], list(np.empty((3, ROWS)))

    def seconds(balance: bool) -> float:
        with ams.Executor("eos", model=model, threshold=195, comm=comm, balance=balance) as ex:
            comm.Barrier()
            began = time.perf_counter()
            for _ in range(CALLS):
                ex.execute(sim_mpi.eos, ins, outs=outs)
                comm.Barrier()
            assert ex.stats().physics_rows == (comm.rank == 0) * ROWS * CALLS
            return (time.perf_counter() - began) / CALLS

    pairs = [(seconds(False), seconds(True)) for _ in range(repeats)]
    if comm.rank == 0:
        alone, balanced = (statistics.median(times) * 1e3 for times in zip(*pairs, strict=True))
        gains = [a / b for a, b in pairs]
        print(
            f"a call of {ROWS} misses: {alone:.1f} ms, balanced {balanced:.1f} ms: "
            f"{statistics.median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--model", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.model:
        rank_main(args.model, args.repeats)
        return
    import torch

    layer = torch.nn.Linear(2, 4, bias=False)
    layer.weight.data[-1] = torch.tensor([1.0, 0.0])  # the score is the density
    with tempfile.TemporaryDirectory() as folder:
        ams.export_mlp(torch.nn.Sequential(layer), f"{folder}/model")
        launcher = [Path(sys.executable).with_name("mpiexec.gforker"), "-n", "2"]
        command = [*launcher, sys.executable, *sys.argv, "--model", f"{folder}/model"]
        subprocess.run(command, env=os.environ | {"UCX_TLS": "self,sm"}, check=True)


if __name__ == "__main__":
    main()
