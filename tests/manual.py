"""Finds the code in the manual's pages. As a program, it runs their Python.

A page's blocks run in order, in one namespace and a folder of their own. They may use the names
of `cast` without defining them, and find a store `ams-store` with the domain `eos`.
"""

import inspect
import json
import logging.handlers
import os
import re
import textwrap
import traceback
from pathlib import Path

import numpy as np

import ams
from ams.memory.allocators import registry
from ams.store.writer import StoreWriter
from ams_stage.action import ActionRunner
from support import ROOT, commit, linear_model, numbered, publish

PAGES = [path.relative_to(ROOT) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PROGRAM = re.compile(r"\s*# (\w+\.py)\n")  # a whole program, which tests/end_to_end runs


def blocks(page, *languages):
    """Each block's code, after blank lines that keep its line numbers those of the page."""
    text = (ROOT / page).read_text()
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in FENCED.finditer(text)
        if block[1] in languages
    ]


class _Pool:
    def allocate(self, nbytes):
        return np.empty(nbytes, np.uint8)

    def free(self, memory):
        """NumPy does that."""


def cast():
    """What the reader's own program would have."""
    import torch
    from mpi4py import MPI

    def physics(ins, inouts, outs):
        outs[0][:] = ins[0]

    random = np.random.default_rng(0)
    fields = ("density", "energy", "pressure", "temperature", "sound_speed", "heat")
    names = {name: random.uniform(1, 2, 100) for name in fields}
    names |= {"ams": ams, "np": np, "torch": torch, "MPI": MPI, "physics": physics, "pool": _Pool()}
    names |= {"dt": 0.1, "fractions": random.dirichlet([1, 1, 1], 100)}
    names |= {"ins": [names["pressure"]], "inouts": [names["fractions"]], "outs": [names["heat"]]}
    return names | {"sequential": torch.nn.Sequential(torch.nn.Linear(4, 5))}


def _use(defined, names):
    """A block that only defines a wrapped function or a user action has proved little."""
    if inspect.isclass(defined) and hasattr(defined, "data_cb"):
        ActionRunner(defined()).apply("eos", numbered(0, 400))
    elif hasattr(defined, "__wrapped__") and hasattr(defined, "stats"):
        wanted = inspect.signature(defined).parameters.keys()
        if wanted and next(iter(wanted)) in names:
            defined(**{name: names[name] for name in wanted & names.keys()})
            assert defined.stats().rows and not defined.stats().bypassed


def _run(page):
    store_writer, names = StoreWriter("ams-store"), cast() | {"__name__": "__main__"}
    commit(store_writer, numbered(0, 10), "eos")
    publish(store_writer, linear_model([[1, 2]]), "eos")
    warnings = logging.handlers.BufferingHandler(1000)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("ams").addHandler(warnings)
    for code in filter(lambda code: not PROGRAM.match(code), blocks(page, "python")):
        before = dict(names)
        exec(compile(code, ROOT / page, "exec"), names)
        for name, value in list(names.items()):
            if value is not before.get(name):
                _use(value, names)
    assert not warnings.buffer, warnings.buffer[0].getMessage()


def main():
    """Writes each page's traceback, or "", to `outcomes.json`."""
    home, outcomes = Path.cwd(), {}
    for page in (page for page in PAGES if blocks(page, "python")):
        (home / page).mkdir(parents=True)
        os.chdir(home / page)
        try:
            _run(page)
            outcomes[str(page)] = ""
        except Exception:
            outcomes[str(page)] = traceback.format_exc()
        ams.AMSFinalize()
        registry.reset()
    (home / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
