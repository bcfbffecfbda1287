"""The end of a run whose services have not started."""

import sys

import numpy as np

import ams
from ams.store.training import rows_for_first_round
from ams_deploy.short_runs import may_need_training, stage_last_frames
from support import ams_command, dear, stored_rows


def collect(rows):
    with ams.Executor("d", 1e-3) as executor:
        x = np.random.default_rng(rows).random(rows)
        executor.execute(lambda a, _, b: np.copyto(b[0], dear(x, a[0])), [x], [], [x + 1])


def test_the_launcher_stages_the_rows_and_knows_when_a_first_model_is_due(store_writer):
    assert stage_last_frames(store_writer) and not may_need_training(store_writer, "")
    collect(rows_for_first_round(0.01, 0) - 1)
    assert stage_last_frames(store_writer) and not may_need_training(store_writer, "")
    collect(1)
    assert stage_last_frames(store_writer) and may_need_training(store_writer, "")
    assert len(stored_rows(store_writer.root)) == rows_for_first_round(0.01, 0)


def test_a_sweep_of_short_runs_stores_every_row_and_gets_its_model(store_writer):
    code = """
import time, numpy as np, ams
f = ams.surrogate("d", rtol=1e-2)(lambda x: time.sleep(0.05) or 2 + x * x)
f(np.random.random(1000))
"""
    said = [ams_command("run", "--", sys.executable, "-c", code).stderr for _ in range(3)]
    assert "the first needs 1,650 stored rows" in said[0] and "model versions        1" in said[2]
    assert len(stored_rows(store_writer.root)) > 2000 and not store_writer.directory.waiting()
