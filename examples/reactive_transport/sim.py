"""Magnesium chloride water floods a column of calcite that holds a cation exchanger.

Calcite dissolves, and dolomite forms and later dissolves too (after Engesgaard and Kipp, Water
Resour. Res. 28, 1992). Each step moves the water, and PHREEQC then brings each cell to equilibrium.
The routine returns the next step's state, and AMS finds that out from the data.

    python sim.py                 # physics alone
    ams run -- python sim.py
"""

import argparse
import time
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray
from phreeqpython.viphreeqc import VIPhreeqc

import ams

Array = NDArray[np.float64]

# A cell's state, in mol for each kg of water. The first seven flow with the water.
SOLUTES = ("Ca", "Mg", "Na", "K", "Cl", "C(4)", "Alkalinity")
MINERALS = ("Calcite", "Dolomite")
SORBED = ("CaX2", "MgX2", "KX")
CAPACITY = 1e-3  # of the exchanger, in equivalents; sodium takes the sites that are left
INITIAL = (3e-4, 1e-6, 1e-3, 2e-4, 1.2e-3, 6.2e-4, 6.02e-4, 4e-3, 0, 4.6e-4, 1e-6, 2.5e-5)
INFLOW = (1e-6, 1e-3, 5e-4, 1e-6, 2.403e-3, 2e-4, 1e-4)
COURANT, DISPERSION = 0.6, 0.15  # in cells for each step, and in cells squared
# The atoms of Ca, Mg, C and K in each part of the state. They serve only to check the result.
ELEMENTS = np.array(
    [
        [1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0],
        [0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0],
        [0, 0, 0, 0, 0, 1, 0, 1, 2, 0, 0, 0],
        [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1],
    ]
)
# For the state, and for the pH.
RTOL, ATOL = [1e-2, 0], [1e-7, 0.02]
NAMES = (*SOLUTES, *MINERALS, *SORBED, "pH")

PHREEQC = VIPhreeqc()
PHREEQC.load_database(str(files("phreeqpython") / "database" / "phreeqc.dat"))
RESULTS = [
    *(f'TOT("{name}") * TOT("water")' for name in ("Ca", "Mg", "Na", "K", "Cl", "C")),
    'ALK * TOT("water")',
    *(f'EQUI("{name}")' for name in MINERALS),
    *(f'MOL("{name}") * TOT("water")' for name in SORBED),
    '-LA("H+")',
]
PHREEQC.run_string(
    "KNOBS; -convergence_tolerance 1e-10; SELECTED_OUTPUT; -reset false\n"
    f"USER_PUNCH; -headings {' '.join(SOLUTES + MINERALS + SORBED)} pH\n"
    f"1 PUNCH {', '.join(RESULTS)}\nEND"
)
CELL = "\n".join(
    [
        "SOLUTION 1; units mol/kgw",
        *(f"{name} {{!r}}" for name in SOLUTES),
        "EQUILIBRIUM_PHASES 1",
        *(f"{name} 0 {{!r}}" for name in MINERALS),
        "EXCHANGE 1",
        *(f"{name} {{!r}}" for name in (*SORBED, "NaX")),
        "END",
    ]
)


@ams.surrogate("equilibrium", rtol=RTOL, atol=ATOL, output_names=NAMES)
def equilibrium(state: Array) -> tuple[Array, Array]:
    """The state of each cell at equilibrium, and its pH."""
    sodium = np.maximum(CAPACITY - state[:, -3:] @ [2, 2, 1], 0)
    results = np.empty((len(state), len(RESULTS)))
    for row, amounts in enumerate(np.column_stack([state, sodium]).tolist()):
        PHREEQC.run_string(CELL.format(*amounts))
        results[row] = PHREEQC.get_selected_output_row(PHREEQC.row_count - 1)
    return results[:, :-1], results[:, -1]


def transport(solutes: Array) -> None:
    """Upwind advection and central dispersion, with a free outflow."""
    jumps = np.diff(solutes, axis=0, prepend=[INFLOW], append=solutes[-1:])
    solutes += DISPERSION * jumps[1:] - (COURANT + DISPERSION) * jumps[:-1]


def main() -> None:
    parser = argparse.ArgumentParser(description="Calcite and dolomite in a flooded column.")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="for the patches of calcite")
    parser.add_argument("--save", help="write the outlet's curves and a sample of answers (.npz)")
    args = parser.parse_args()

    state = np.repeat(equilibrium(np.array([INITIAL]))[0], args.cells, axis=0)
    state[:, len(SOLUTES)] *= np.random.default_rng(args.seed).lognormal(0, 0.3, args.cells)
    sampler, created = np.random.default_rng(0), np.zeros(len(ELEMENTS))
    outlet, samples = [], []
    began = time.perf_counter()
    for _ in range(args.steps):
        transport(state[:, : len(SOLUTES)])
        before, (state, ph) = state, equilibrium(state)
        created += ELEMENTS @ (state - before).sum(axis=0)
        outlet.append([*state[-1, : len(SOLUTES)], ph[-1]])
        rows = sampler.integers(args.cells, size=1 + 8000 // args.steps)
        samples.append(np.column_stack([before[rows], state[rows], ph[rows]]))

    created /= ELEMENTS @ state.sum(axis=0)
    print(
        f"{args.steps} steps of {args.cells} cells in {time.perf_counter() - began:.1f} s; "
        f"the chemistry changed no element by more than {np.abs(created).max():.1e} of its amount"
    )
    if args.save:
        inputs, outputs = np.hsplit(np.concatenate(samples), [len(INITIAL)])
        np.savez(args.save, outlet=outlet, created=created, inputs=inputs, outputs=outputs)


if __name__ == "__main__":
    main()
