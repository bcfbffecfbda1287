"""Short forms of the examples whose answers feed back, on Cantera and on PHREEQC."""

import json
import runpy
import sys

import numpy as np

from support import ROOT, ams_command


def learn(example, *options):
    """The domain's status, and what the example has saved."""
    program = ROOT / "examples" / example / "sim.py"
    ams_command("run", "--", sys.executable, program, *options, "--seed", 1, "--save", "run.npz")
    (domain,) = json.loads(ams_command("status", "--json").stdout)["domains"].values()
    return domain, runpy.run_path(str(program)), dict(np.load("run.npz"))


def assert_within_the_risk(program, outputs, exact, widths):
    rtol, atol = (np.repeat(program[name], widths) for name in ("RTOL", "ATOL"))
    errors = (np.abs(outputs - exact) / (atol + rtol * np.abs(exact))).max(axis=1)
    answers = errors[errors > 1e-5]  # the physics repeats itself more closely than this
    # The sample is a small part of the run, so it gets three standard deviations.
    assert np.sum(answers > 1) <= 0.01 * len(answers) + 3 * np.sqrt(0.01 * len(answers))
    assert len(answers) > 0.6 * len(errors)


def test_methane_is_learnt_with_its_elements(store):
    domain, program, saved = learn("methane", "--steps", 600)
    assert domain["share"] > 0.7 and domain["share_lately"] > 0.85
    before, after = saved["inputs"][::2], saved["outputs"][::2]
    chemistry, exact = program["Chemistry"]("methane"), before.copy()
    chemistry([], [exact[:, 0], exact[:, 1:]], [])
    assert_within_the_risk(program, after, exact, [1, 53])

    gas = chemistry.gas
    atoms = [[gas.n_atoms(name, element) for name in gas.species_names] for element in "CHON"]
    moles = np.array(atoms) / gas.molecular_weights
    created = (after - before)[:, 1:] @ moles.T / (before[:, 1:] @ moles.T)
    assert np.abs(created).max() < 1e-5 and after[(after != exact).any(axis=1)].min() > -1e-9


def test_a_column_of_minerals_is_learnt_with_its_elements(store):
    domain, program, saved = learn("reactive_transport", "--steps", 700)
    assert domain["share"] > 0.7
    exact = np.column_stack(program["equilibrium"].__wrapped__(saved["inputs"][::2]))
    assert_within_the_risk(program, saved["outputs"][::2], exact, [12, 1])
    assert np.abs(saved["created"]).max() < 1e-6
