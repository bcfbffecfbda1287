"""The core's readers are fuzzed under ASan and UBSan, and its threads run under TSan."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from compilers import CORE_FLAGS, PROGRAMS, SANITIZERS, build, build_library, core_objects, need
from models import constant_members, random_model, random_refined
from support import ROOT, publish, run, save, stored_rows


def test_no_mutation_of_a_model_or_a_publication_harms_the_reader_or_the_kernel():
    rng = np.random.default_rng(0)
    models = [
        random_model(rng, 2, [7], 2, gated=False),
        random_refined(rng, 3, [9, 5], 2, ensemble=False, laws=1),
        random_refined(rng, 2, [6, 6], 3, ensemble=True, laws=2, neighbours=20, stencil=9),
    ]
    models[1] = replace(models[1], counterexamples=np.full((2, 4), 3.0))
    publications = sorted(ROOT.glob("tests/formats/v*/store/exchange/published/*/*.frame"))
    sources = [PROGRAMS / "fuzz.c", *core_objects(*SANITIZERS)]
    run([need("gcc"), *CORE_FLAGS, *SANITIZERS, *sources, "-o", "fuzz", "-lm"])
    done = run(["./fuzz", 3000, *map(save, models), *publications])
    models_run, publications_read = map(int, done.stdout.split())
    assert 500 < models_run < 6000 and 500 < publications_read < 5500


@pytest.mark.timeout(300)
def test_threads_share_an_executor_while_models_are_swapped(store_writer, spawn, tmp_path):
    flags = ["-fsanitize=thread", "-g"]
    program = build(PROGRAMS / "threads.c", ".", *flags, library=build_library(tmp_path, *flags))
    model = constant_members([1.01], [0.99], n_in=2, neighbours=50)
    publish(store_writer, model)
    with Path("races").open("w") as races:
        # TSan needs its own layout of the address space.
        process = spawn(["setarch", "-R", program, "8"], stdout=subprocess.PIPE, stderr=races)
        for _ in process.stdout:
            publish(store_writer, model)
    assert process.wait() == 0, Path("races").read_text()[:5000]
    assert len(stored_rows(store_writer.root)) > 100
