"""What the summary, the status and the report say of a run, against the recomputed truth."""

import json
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ams
from ams.data.stats import Stats
from ams.executor.actions import DefaultPolicy
from ams_deploy.report.page import render
from ams_deploy.savings import physics_alone_seconds, saved_seconds, saving_text
from ams_deploy.status.formatting import as_text
from ams_deploy.status.json_output import as_json
from ams_deploy.status.reading import read_status
from ams_deploy.summary import summarise
from ams_deploy.verdict import Verdict, verdict, verdict_text
from core_parts import STEADY_RATE, ffi, lib, penalties, stats_of
from support import Recorder, drain, linear_model, save, wait_for


def physics(ins, _, outs):
    """The model is 0.05% too high in the first output, and has no bias in the second."""
    x = ins[0]
    outs[0][:] = (2 * x + 1) / 1.0005 * np.where(x < 0.001, 1.004, 1)
    outs[1][:] = (x + 3) * (1 + 5e-4 * np.sin(4000 * np.pi * x))


@pytest.mark.parametrize("policy", [None, DefaultPolicy()])
def test_the_verdict_the_largest_error_and_the_bias_are_true(store_writer, monkeypatch, policy):
    monkeypatch.setenv("AMS_RUN", "one")
    monkeypatch.setenv("AMS_MODE", "frozen")
    x, (got, exact) = np.random.default_rng(0).random(10**6) / 2, np.empty((2, 2, 10**6))
    model, names = save(linear_model([[2], [1]], [1, 3])), ["heat", "<b>CO2"]
    with ams.Executor("d", 1e-3, model=model, output_names=names, policy=policy) as executor:
        for rows in np.split(np.arange(10**6), 200):
            outs = np.empty((2, len(rows)))
            executor.execute(physics, [x[rows]], outs=list(outs))
            got[:, rows] = outs
    physics([x], [], exact)
    drain(store_writer.root)

    status = read_status(store_writer)
    found = json.loads(json.dumps(as_json(status), allow_nan=False))["domains"]["d"]
    violations = np.mean((np.abs(got / exact - 1) > 1e-3).any(axis=0))
    assert found["verdict"] == "kept" and 0 < violations < found["violation_bound"] < 0.01
    for bias, name, added in zip(found["bias"], names, (got - exact).sum(axis=1), strict=True):
        assert bias["output"] == name and abs(bias["total"] - added) < 1.5 * bias["margin"] < 90
    assert found["bias"][0]["total"] > 10 * found["bias"][0]["margin"]
    worst = found["largest_error"]
    assert worst["output"] == "heat" and worst["inputs"]["ins[0]"] < 0.001
    assert worst["tolerances"] == pytest.approx(3.5, abs=0.05)

    summary = summarise(store_writer, "one", 0, learning=False, quarantined=[])
    for text in (summary, as_text(status, 100)):
        assert "\nd\n  the promise           kept: at most 0." in text
        assert "tolerances in heat: the model gave 1.00" in text and "<b>CO2: " in text
    page = render(store_writer, None)
    assert "The promise:</b> kept" in page and "&lt;b&gt;CO2" in page and "<b>CO2" not in page


@pytest.mark.parametrize(
    ("answers", "violations", "found", "words"),
    [
        (10**6, 5, Verdict.KEPT, "kept: at most"),
        (10**4, 0, Verdict.NOT_SHOWN, "not yet shown: about 0.00%"),
        (10**6, 45, Verdict.NOT_SHOWN, "not yet shown: about 0.90%"),
        (10**6, 90, Verdict.MISSED, "missed: about 1.79%"),
    ],
)
def test_each_verdict(answers, violations, found, words):
    stats = Stats(
        surrogate_rows=answers,
        violation_weight=violations * (1 / STEADY_RATE - 1),
        max_weight=1 / STEADY_RATE,
        penalties=penalties(violations, STEADY_RATE),
    )
    assert verdict(stats, 0.01, 1) is found and verdict_text(stats, 0.01, 1).startswith(words)


def test_outputs_are_named_by_field_by_column_or_by_a_named_tuple(store_writer):
    State = namedtuple("State", ["p", "Y"])

    def names(domain, **options):
        wrapped = ams.surrogate(domain, 1e-3, **options)(lambda x: State(x, np.c_[x, x]))
        wrapped(np.ones(3))
        wait_for(
            lambda: drain(store_writer.root) and domain in ams.Store(store_writer.root).domains()
        )
        return store_writer.domain(domain).schema.output_names()

    assert names("a") == ["p", "Y[:, 0]", "Y[:, 1]"]
    assert names("b", output_names=["P", "X"]) == ["P", "X[:, 0]", "X[:, 1]"]
    assert names("c", output_names=("P", "CO", "CO2")) == ["P", "CO", "CO2"]
    with pytest.raises(ams.AMSError, match="d: output_names has 1 names, but there are 2 outputs"):
        names("d", output_names="P")
    with pytest.raises(ams.AMSError, match="e: output_names must be strings"):
        names("e", output_names=[1, 2])


def test_a_later_run_may_rename_the_outputs(store_writer):
    for names, wanted in ((None, "outs[0]"), (["p"], "p"), (None, "p"), (["T"], "T")):
        with ams.Executor("d", 1e-3, output_names=names) as executor:
            executor.execute(lambda *_: None, [np.ones(3)], outs=[np.ones(3)])
        drain(store_writer.root)
        assert store_writer.domain("d").schema.output_names() == [wanted]


def timed_run(fixed, per_miss, per_accepted, rows):
    """The counts of 2,000 calls with such physics, and what they would take without a model."""
    rng, stats, alone = np.random.default_rng(0), Stats(), 0.0
    counters = ffi.new("Counters *")
    for _ in range(2000):
        misses, audits, answers = rng.multinomial(rows, [0.02, 0.01, 0.97]).tolist()
        seconds = (fixed + per_miss * misses + per_accepted * audits) * rng.uniform(0.9, 1.1)
        alone += fixed + per_miss * misses + per_accepted * (audits + answers)
        stats.surrogate_rows += answers
        stats.physics_rows += misses + audits
        if misses + audits:
            lib.count_timing(counters, misses, audits, seconds)
            stats.physics_seconds += seconds
        else:
            stats.calls_without_physics += 1
    stats.timing_sums = stats_of(counters).timing_sums
    stats.total_seconds = stats.physics_seconds + 2000 * 1e-4
    return stats, alone


@pytest.mark.parametrize(
    "costs", [(0, 1e-4, 1e-4, 500), (1e-3, 1e-4, 1e-4, 500), (0, 5e-4, 1e-4, 500), (1e-3, 0, 0, 1)]
)
def test_the_saving_allows_for_a_cost_of_each_call_and_for_costly_misses(costs):
    stats, alone = timed_run(*costs)
    assert physics_alone_seconds(stats) == pytest.approx(alone, rel=0.1)


def test_rows_that_the_models_own_errors_make_costly_count_for_no_saving():
    stats, _ = timed_run(0, 3e-4, 3e-4, 500)
    stats.physics_rows, stats.physics_seconds = (
        stats.physics_rows + 5000,
        stats.physics_seconds + 0.5,
    )
    assert physics_alone_seconds(stats) == pytest.approx(1e-4 * 10**6, rel=0.1)


def test_the_saving_is_for_one_rank_and_a_loss_is_called_one():
    stats, alone = timed_run(0, 1e-4, 1e-4, 500)
    stats.concurrency = 2
    wanted = (alone - stats.total_seconds) / 8 - 1
    assert saved_seconds(stats, 4, 1) == pytest.approx(wanted, rel=0.05)
    assert saving_text(stats, 4, 20).startswith("none, but a loss of 8.")


def test_threads_with_an_executor_each_count_as_concurrent(store):
    meeting = threading.Barrier(4)

    def work(_):
        with ams.Executor("d", 1e-3) as executor:
            executor.execute(lambda *_: [meeting.wait(), None][1], [np.ones(3)], outs=[np.ones(3)])
        return executor.stats().concurrency

    with ThreadPoolExecutor(4) as threads:
        assert max(threads.map(work, range(4))) == 4


def test_a_past_run_is_judged_by_its_own_risk(store_writer, monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")
    model, x = save(linear_model([[2]], 1)), np.linspace(0, 0.49, 100_000)
    for run, risk in (("loose", 0.2), ("strict", 0.01)):
        monkeypatch.setenv("AMS_RUN", run)
        with ams.Executor("d", 1e-3, risk=risk, model=model) as executor:
            executor.execute(Recorder(lambda x: 2 * x + 1 + (x < 0.015)), [x], outs=[x.copy()])
        drain(store_writer.root)
    found = as_json(read_status(store_writer, "loose"))["domains"]["d"]
    assert found["violations"] > 0.02 * found["misses"]["audits"] and found["verdict"] == "kept"
