"""A training job that is killed, and the memory that it says it needs."""

import logging
import re
import signal
from dataclasses import replace

import numpy as np
import pytest

from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.file import read_model
from ams.store.training import TrainingRequest
from ams_train import checkpoint as checkpoints
from ams_train import fitting
from ams_train.checkpoint import Checkpoint
from ams_train.data_split import TrainingTask, split_rows
from ams_train.job import TrainingRound
from ams_train.selection import order_keys
from ams_train.surrogate import make_surrogate
from support import commit, linear_model, rows_of, run, script

SCHEMA = Schema.of_columns(2, 1)
TOLERANCE = Tolerance.of(1e-3, 0, 0.01).by_column(SCHEMA)


def smooth(count):
    x = np.random.default_rng(0).random((count, 2))
    return rows_of(x, np.exp(x[:, 0] * x[:, 1]))


class Killed(Exception):
    pass


def killed_round(task, when=lambda progress: True, resumed=()):
    """What the round had shown when it was killed."""

    def keep(progress):
        if when(progress):
            raise Killed(progress)

    random = np.random.default_rng(0)
    with pytest.raises(Killed) as caught, np.errstate(all="ignore"):
        make_surrogate(
            task, split_rows(task, smooth(6000), 6000, random), random, dict(resumed), keep
        )
    return caught.value.args[0]


@pytest.fixture(scope="module")
def task():
    return TrainingTask(SCHEMA, TOLERANCE, effort=0.05)


@pytest.fixture(scope="module")
def progress(task):
    return killed_round(task, lambda progress: progress.refining and progress.state.step)


def test_a_job_goes_on_after_sigkill(store_writer, store, caplog):
    commit(store_writer, smooth(6000))
    request = TrainingRequest(domain="d", tolerance=TOLERANCE, folder=store / "round")
    program = f"""
        import os, signal
        from ams.store.writer import StoreWriter
        from ams.store.training import TrainingRequest
        from ams_train import checkpoint, job

        def keep_then_die(self, progress, keep=checkpoint.Checkpoint.save_if_due):
            if progress.state.step > 1000:
                keep(self, progress)
                os.kill(os.getpid(), signal.SIGKILL)

        checkpoint.INTERVAL_SECONDS, checkpoint.Checkpoint.save_if_due = 0, keep_then_die
        request = TrainingRequest.model_validate_json({request.model_dump_json()!r})
        job.TrainingRound(StoreWriter({str(store)!r}), request).train()
    """
    run(script(program), -signal.SIGKILL)
    (left,) = store_writer.work_folder("d").iterdir()
    with caplog.at_level(logging.INFO):
        result = TrainingRound(store_writer, request).train()
    assert re.search(r"resuming a fit from step 10\d\d ", caplog.text) and not left.exists()
    assert result.candidate.answered > 0.95 * result.candidate.rows
    assert read_model(result.model).layers[0].bias.size == 32 and result.memory > 1 << 28


def test_a_resumed_round_skips_what_was_done_and_holds_out_none_of_it(task, progress):
    later = replace(progress, held_from=int(np.sort(order_keys(smooth(6000)))[-1300]))
    again = replace(task, effort=9, trained_before=later.held_from)
    first = killed_round(again, resumed={0: later})
    assert (first.refining, first.state.step, first.effort) == (True, 1, 0.05)
    assert first.held_from >= later.held_from > progress.held_from
    np.testing.assert_array_equal(first.state.buffers["weights"], progress.state.buffers["weights"])
    assert killed_round(task, resumed={0: later}).state.step == 0  # it divided its rows otherwise


def test_progress_is_dropped_if_its_transforms_no_longer_suit(progress):
    rows, shown, task = smooth(6000), [], TrainingTask(SCHEMA, TOLERANCE, effort=0.01)
    rows.inputs = rows.inputs + 1000
    random = np.random.default_rng(0)
    fitting.fit(rows, task, random, {0: progress}, shown.append)
    assert (shown[0].refining, shown[0].state.step) == (False, 0)


def test_only_a_sound_checkpoint_of_the_same_round_is_used(tmp_path, progress, monkeypatch, caplog):
    def opened(tolerance=TOLERANCE, parent=None):
        return Checkpoint(path, SCHEMA, tolerance, parent)

    path = tmp_path / "checkpoint"
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 1e9)
    opened().save_if_due(progress)
    assert opened().load() is None
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    opened().save_if_due(progress)
    loaded = opened().load()
    assert (loaded.held_from, loaded.state.step) == (progress.held_from, 1)
    np.testing.assert_equal(loaded.state.buffers, progress.state.buffers)
    np.testing.assert_array_equal(loaded.transforms.outputs, progress.transforms.outputs)

    assert opened(parent=linear_model([[1, 1]])).load() is None
    assert opened(replace(TOLERANCE, risk=0.1)).load() is None and not caplog.text
    data = path.read_bytes()
    for damaged in (b"", data[:-9], data[:-9000] + bytes(9000)):
        path.write_bytes(damaged)
        assert opened().load() is None
    assert caplog.text.count("is damaged") == 3
