"""The flow of sim.py, with a strip of the grid on each MPI rank.

ams run -- mpiexec -n 2 python sim_mpi.py
"""

import argparse
import time

import euler
import numpy as np
import sim
from euler import Array
from mpi4py import MPI

import ams

GHOSTS = 2  # the rows on each side of a strip that one step reads


def eos(ins: list[Array], _: list[Array], outs: list[Array]) -> None:
    for out, values in zip(outs, sim.eos.__wrapped__(*ins), strict=True):
        out[:] = values


def with_ghosts(comm: MPI.Intracomm, fields: Array) -> Array:
    """Fields of `[k, rows, columns]`, between the edges of the neighbouring strips."""
    before, after = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    first = comm.sendrecv(fields[:, -GHOSTS:], dest=after, source=before)
    last = comm.sendrecv(fields[:, :GHOSTS], dest=before, source=after)
    return np.concatenate([first, fields, last], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description="2-D Euler flow of supercritical CO2, over MPI.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--cells", type=int, default=64, help="cells along each side")
    parser.add_argument("--balance", action="store_true", help="share the misses among the ranks")
    parser.add_argument("--save", help="write the final state (.npz)")
    args, comm = parser.parse_args(), MPI.COMM_WORLD
    if args.cells < GHOSTS * comm.size:
        parser.error(f"{comm.size} ranks need at least {GHOSTS * comm.size} cells along each side")

    state = np.array_split(sim.initial_state(args.cells), comm.size, axis=1)[comm.rank]
    pressure, temperature, sound = np.empty((3, *state.shape[1:]))
    began = time.perf_counter()
    with ams.Executor("eos", rtol=1e-3, row_dims=2, comm=comm, balance=args.balance) as executor:
        for _ in range(args.steps):
            ins = [state[0], euler.internal_energy(state)]
            executor.execute(eos, ins, outs=[pressure, temperature, sound])
            padded = with_ghosts(comm, np.stack([*state, pressure, sound]))
            state = euler.advance(padded[:4], padded[4], padded[5], sim.DT_DX)[:, GHOSTS:-GHOSTS]
        answered = comm.reduce(executor.stats().surrogate_rows)

    strips = comm.gather(state)
    if comm.rank == 0:
        print(
            f"{args.steps} steps of {args.cells}x{args.cells} cells on {comm.size} ranks in "
            f"{time.perf_counter() - began:.1f} s, with {answered:,} rows by the surrogate"
        )
        if args.save:
            np.savez(args.save, state=np.concatenate(strips, axis=1))


if __name__ == "__main__":
    main()
