"""Pooled audits, pins, rollbacks and retention."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import ams
from ams.data.stats import Stats
from ams.model.network import Gate, Layer
from ams.store.training import Metrics, TrainingRequest, TrainingResult, round_folder
from ams.transport.frame import FrameId
from ams.transport.messages import Report
from ams_orchestrator.audit_monitor import AuditMonitor
from ams_orchestrator.promotion import finish_round
from ams_orchestrator.retention import apply_retention
from support import ams_command, commit, linear_model, numbered, publish, save, stream_of

NUMBERS = itertools.count(1)


def gated_model():
    model, zero = linear_model([[2]], 1), Layer(np.zeros((1, 1), "f4"), np.zeros(1, "f4"))
    return replace(model, layers=(zero,), gate=Gate((zero,), zero, 1, 0))


def promote(store_writer):
    """A new model that beats the one in use."""
    model = gated_model()
    ours, theirs = (Metrics(rows=300, answered=n, violations=0, error=0) for n in (290, 250))
    result = TrainingResult(
        through=1, seconds=1, model=save(model), candidate=ours, incumbent=theirs
    )
    request = TrainingRequest(
        domain="d", tolerance=model.tolerance, folder=round_folder(store_writer.root)
    )
    finish_round(store_writer, request, result)


def in_use(store_writer):
    model = store_writer.model_in_use("d")
    return model and (model.card.version, round(model.threshold, 2))


def report(store_writer, supervisor, ranks, *counts, others=(), run="first"):
    """So many ranks of 1,000 rows report the same checks, and `others` their rows and checks."""
    sequence = str(store_writer.directory.last_sequence("d"))
    stream = replace(stream_of(numbered(0, 1)), run=run)
    reports = [
        Report(
            FrameId(f"{rank:016}{len(run):016}", next(NUMBERS)),
            stream,
            Stats(1, rows, checks={sequence: x}),
        )
        for rank, (rows, x) in enumerate([(1000, counts)] * ranks + [*others])
    ]
    with store_writer.catalog.writing() as catalog:
        catalog.add_reports(reports)
        total = catalog.stats()["d"]
    supervisor.review("d", total, 0.01)
    return in_use(store_writer)


@pytest.fixture
def two_models(store_writer):
    publish(store_writer, gated_model())
    promote(store_writer)
    return store_writer


def test_violations_that_no_rank_is_sure_of_tighten_a_model_until_it_is_withdrawn(two_models):
    supervisor = AuditMonitor(two_models)
    assert report(two_models, supervisor, 1, 40, 1, 0) == (2, 0.5)
    assert report(two_models, supervisor, 30, 40, 1, 0) == (2, -0.19)
    assert report(two_models, supervisor, 30, 200, 1, 0) == (2, -0.19)
    assert report(two_models, supervisor, 30, 240, 3, 0) == (2, -0.89)
    later = [report(two_models, supervisor, 30, 40, 1, 0) for _ in range(3)]
    assert later == [(2, -1.58), (2, -2.27), None]


def test_a_small_ranks_trouble_stays_with_it(two_models):
    supervisor = AuditMonitor(two_models)
    assert report(two_models, supervisor, 7, 300, 1, 0, others=[(60, (200, 40, 0))]) == (2, 0.5)
    assert report(two_models, supervisor, 7, 400, 1, 0, others=[(70, (300, 90, 1))]) == (2, 0.5)
    assert report(two_models, supervisor, 7, 500, 60, 1, others=[(70, (300, 90, 1))]) is None


def test_a_sound_earlier_run_does_not_outweigh_one_that_fails(two_models):
    supervisor = AuditMonitor(two_models)
    assert report(two_models, supervisor, 30, 500, 0, 0) == (2, 0.5)
    assert report(two_models, supervisor, 1, 300, 300, 1, run="second") is None


def test_a_model_that_fails_at_once_is_rolled_back_and_one_that_fails_late_withdrawn(two_models):
    supervisor = AuditMonitor(two_models)
    assert report(two_models, supervisor, 1, 12, 6, 1) == (1, 0.5)
    promote(two_models)
    assert report(two_models, supervisor, 1, 5000, 6, 1) is None


def test_a_pin_holds_against_training_until_it_is_released(two_models):
    ams_command("store", "pin", "--domain", "d", "--version", 1)
    promote(two_models)
    assert in_use(two_models) == (1, 0.5)
    ams_command("store", "pin", "--domain", "d", "--release")
    promote(two_models)
    ams_command("store", "rollback", "--domain", "d")
    assert in_use(two_models) == (2, 0.5)
    said = ams_command("store", "rollback", "--domain", "d", "--version", 9, code=1).stderr
    assert "there is no model 9; the store has 1 to 3" in said


def test_retention_deletes_only_the_oldest_rows_that_training_has_read(store_writer):
    for start in range(0, 600, 100):
        commit(store_writer, numbered(start, start + 100))
    row = 3 * 8 + 18
    for through, limit, first in ((4, 600, 0), (4, 450, 200), (4, 1, 400)):
        apply_retention(store_writer, "d", through, limit * row)
        assert ams.Store(store_writer.root).read("d")[0][:, 0].tolist() == list(range(first, 600))
    assert len(list(store_writer.root.glob("candidates/*/*"))) == 2
