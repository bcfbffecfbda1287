"""The core's native array operations against NumPy's, which an executor with a policy uses."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import ams
from ams.data.rows import Reason
from ams.data.stats import Stats
from ams.executor import actions, call_ops
from ams.executor.actions import DefaultPolicy
from ams.executor.pipeline import Pipeline
from support import linear_model, save, stored_rows

TIMES = {name: 0 for name in Stats.__slots__ if name.endswith(("_seconds", "timing_sums"))}


def fields_of(rng, rows, dtypes):
    """Five input columns and five output columns, in odd places."""
    score = rng.random(3 * rows).astype(dtypes[0])[::-3]
    score[rng.random(rows) < 0.05] = np.nan
    state = np.asfortranarray(rng.random((rows, 2, 2)).astype(dtypes[1]))
    return [score], [state], [np.full((rows, 4), 7, dtypes[2])[:, 1]]


def execute(monkeypatch, store, rows, dtypes, error, policy, **terms):
    monkeypatch.setenv("AMS_STORE", str(store))
    model, batches = linear_model(np.eye(5) * 2, 1), []

    def physics(ins, inouts, outs):
        batches.append([field.copy() for field in ins + inouts + outs])
        outs[0][:], inouts[0][:] = 2 * ins[0] + 1 + error, 2 * inouts[0] + 1
        ins[0][:] = -1  # which must reach neither the caller nor the store

    uncalibrated = replace(model, tolerance=None)
    with ams.Executor("d", model=save(uncalibrated), policy=policy, **terms) as executor:
        fields = fields_of(np.random.default_rng(rows), rows, dtypes)
        executor.execute(physics, *fields)
    stats = executor.stats()
    stored = stored_rows(store) if os.environ.get("AMS_MODE") != "frozen" else None
    kept = stored and [stored.inputs, stored.outputs, stored.provenance[["model", "probability"]]]
    why = stored and stored.provenance[["reason", "drawn"]]
    return replace(stats, **TIMES), [fields, batches, kept, why]


# Without a tolerance no row is drawn, of a first call of 12 all are, and `frozen` seeds the draws.
@pytest.mark.parametrize(
    ("mode", "rtol", "rows"),
    [*(("learn", None, n) for n in (70, 300)), *(("learn", 1e-3, n) for n in (1, 12))]
    + [("frozen", 1e-3, n) for n in (70, 3000)],
)
@pytest.mark.parametrize("error", [0, 0.5])
@pytest.mark.parametrize("dtypes", ["ddd", "fdf", "fff"])
def test_both_give_the_same(monkeypatch, tmp_path, mode, rtol, rows, error, dtypes):
    monkeypatch.setenv("AMS_MODE", mode)
    given = rows, dtypes, error
    stats, seen = execute(monkeypatch, tmp_path / "a", *given, DefaultPolicy(), rtol=rtol)
    monkeypatch.setattr(call_ops, "predict", None)
    native_stats, native_seen = execute(monkeypatch, tmp_path / "b", *given, None, rtol=rtol)
    assert native_stats == stats and (stats.audits > 0) <= bool(rtol) and stats.physics_rows
    np.testing.assert_equal(native_seen, seen)


@pytest.mark.parametrize("policy", [None, DefaultPolicy()])
def test_a_failed_audit_is_made_good_and_every_row_is_stored(monkeypatch, store, policy):
    stats, seen = execute(monkeypatch, store, 1000, "ddd", 0.5, policy, rtol=1e-3)
    fields, batches, kept, why = seen
    np.testing.assert_array_equal(fields[2][0], 2 * fields[0][0] + 1 + 0.5)
    assert len(batches) == 2 and len(why) == stats.physics_rows == 1000
    assert (why["reason"] == Reason.FAILED_AUDIT).sum() == stats.recomputed == len(batches[1][0])
    assert why["drawn"].all() and (kept[2]["probability"] == 1).all()


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([actions.predict, actions.pack, actions.pack], "out of order"),
        ([actions.physics_alone, actions.predict], "cannot take the step predict"),
        ([lambda call: call.end(False), actions.predict], "is over"),
    ],
)
def test_a_policy_that_misplaces_a_step_gets_an_error(steps, problem):
    class Misplacing:
        def make_pipeline(self, *, with_model):
            return Pipeline(*steps)

    x = np.array([0.0, 1])
    with (
        ams.Executor("d", model=save(linear_model([[1]])), policy=Misplacing()) as executor,
        pytest.raises(ValueError, match=f"{problem}|is over"),
    ):
        executor.execute(lambda *_: None, [x], outs=[x.copy()])


def test_it_holds_on_to_no_array():
    x, y = np.array([0.0, 1]), np.empty(2)
    with ams.Executor("d", model=save(linear_model([[1]])), threshold=0.5) as executor:
        before = sys.getrefcount(x), sys.getrefcount(y)
        for _ in range(3):
            executor.execute(lambda *_: None, [x], outs=[y])
        with pytest.raises(ZeroDivisionError):
            executor.execute(lambda *_: 1 / 0, [x], outs=[y])
        assert (sys.getrefcount(x), sys.getrefcount(y)) == before
