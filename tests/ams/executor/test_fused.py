"""The fused call against the pipeline, which an executor takes when it is given a policy."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ams
from ams.domain.rows import Reason
from ams.domain.stats import Stats
from ams.executor import actions
from ams.executor.actions import DefaultPolicy
from ams.executor.audit import Auditor
from ams.inference.backend import open_backend
from support import linear_model, save, stored_rows

TIMES = {name: 0 for name in Stats.__slots__ if name.endswith(("_seconds", "timing_sums"))}


def fields_of(rng, rows, dtypes):
    """Five input columns and five output columns, in odd places."""
    score = rng.random(3 * rows).astype(dtypes[0])[::-3]
    score[rng.random(rows) < 0.05] = np.nan
    state = np.asfortranarray(rng.random((rows, 2, 2)).astype(dtypes[1]))
    return [score], [state], [np.full((rows, 4), 7, dtypes[2])[:, 1]]


def execute(monkeypatch, tmp_path, seed, rows, dtypes, rate, error, policy):
    store = tmp_path / f"store-{len(list(tmp_path.iterdir()))}"
    monkeypatch.setenv("AMS_STORE", str(store))
    monkeypatch.setattr(Auditor, "rate", lambda *_: rate)
    model, batches = linear_model(np.eye(5) * 2, 1), []

    def physics(ins, inouts, outs):
        batches.append([field.copy() for field in ins + inouts + outs])
        outs[0][:], inouts[0][:] = 2 * ins[0] + 1 + error, 2 * inouts[0] + 1
        ins[0][:] = -1  # which must reach neither the caller nor the store

    with ams.Executor("d", rtol=1e-3, model=save(model), policy=policy) as executor:
        fields = fields_of(np.random.default_rng(seed), rows, dtypes)
        executor.execute(physics, *fields)
    stats = executor.stats()
    stored = stored_rows(store) if stats.physics_rows else None
    kept = stored and [stored.inputs, stored.outputs, stored.provenance[["model", "probability"]]]
    why = stored and stored.provenance[["reason", "drawn"]]
    return replace(stats, **TIMES), [fields, batches, kept, why]


@pytest.mark.parametrize(("rate", "error"), [(0.0, 0), (1.0, 0), (1.0, 0.5)])
@pytest.mark.parametrize(("rows", "dtypes"), [(1, "ddd"), (70, "fdf"), (300, "fff")])
def test_it_does_what_the_pipeline_does(monkeypatch, tmp_path, rows, dtypes, rate, error):
    given = monkeypatch, tmp_path, rows, rows, dtypes, rate, error
    stats, seen = execute(*given, DefaultPolicy())
    monkeypatch.setattr(actions, "predict", None)
    fused_stats, fused_seen = execute(*given, None)
    assert fused_stats == stats
    np.testing.assert_equal(fused_seen, seen)


def test_a_failed_audit_is_made_good_and_every_row_is_stored(monkeypatch, tmp_path):
    stats, (fields, batches, kept, why) = execute(
        monkeypatch, tmp_path, 0, 1000, "ddd", 0.1, 0.5, None
    )
    np.testing.assert_array_equal(fields[2][0], 2 * fields[0][0] + 1 + 0.5)
    assert len(batches) == 2 and len(why) == stats.physics_rows == 1000
    assert (why["reason"] == Reason.FAILED_AUDIT).sum() == stats.recomputed == len(batches[1][0])
    assert why["drawn"].all() and (kept[2]["probability"] == 1).all()


@given(rate=st.sampled_from([0.005, 0.1, 0.6]), rows=st.sampled_from([1, 7, 500]))
def test_every_place_in_a_call_is_drawn_at_the_rate(monkeypatch, rate, rows):
    monkeypatch.setenv("AMS_MODE", "frozen")
    monkeypatch.setattr(Auditor, "rate", lambda *_: rate)
    x, drawn, calls = -np.arange(rows, dtype=float), np.zeros(rows), 3000

    def physics(ins, _, outs):
        outs[0][:] = ins[0]
        drawn[-ins[0].astype(int)] += 1

    with ams.Executor("d", rtol=1e-3, model=save(linear_model([[1]]))) as executor:
        for _ in range(calls):
            executor.execute(physics, [x], outs=[np.empty(rows)])
    spread = np.sqrt(calls * rate * (1 - rate))
    assert np.abs(drawn - calls * rate).max() < 5 * spread
    assert abs(drawn.mean() - calls * rate) < 4 * spread / np.sqrt(rows)


def test_it_holds_on_to_no_array():
    x, y = np.array([0.0, 1]), np.empty(2)
    with ams.Executor("d", model=save(linear_model([[1]])), threshold=0.5) as executor:
        before = sys.getrefcount(x), sys.getrefcount(y)
        for _ in range(3):
            executor.execute(lambda *_: None, [x], outs=[y])
        with pytest.raises(ZeroDivisionError):
            executor.execute(lambda *_: 1 / 0, [x], outs=[y])
        assert (sys.getrefcount(x), sys.getrefcount(y)) == before


@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_a_field_that_is_reshaped_during_the_call_is_refused(shape):
    kernel = pytest.importorskip("ams.inference._kernel")
    x, backend = np.ones(1), open_backend(linear_model([[1]]))
    if not isinstance(backend, kernel.Kernel):
        pytest.skip("only the native kernel fuses")
    call = kernel.fuse((((),), (), ((),)), [x], [], [np.empty(1)])
    call.choose(call.predict(backend, 0.5, (np.empty(99), np.empty(99))), 0.0, 0)
    x.resize(shape)
    if shape:  # which has the same columns
        assert call.pack((np.empty(9), np.empty(9)))[0].tolist() == [[1]]
    else:
        with pytest.raises(ValueError, match="changed its shape"):
            call.pack((np.empty(9), np.empty(9)))
