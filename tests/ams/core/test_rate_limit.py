import numpy as np
import pytest

import ams
from core_parts import Part
from support import stored_rows


@pytest.mark.parametrize("per_call", [1, 5000])
def test_the_rate_is_kept(per_call):
    limit, calls = Part("rate_limit", 100), 50_000 // per_call
    kept = per_call * sum(limit.chance(per_call, 100 * n / calls) for n in range(calls))
    assert 0.8 * 100 * 90 < kept <= 1.2 * 100 * 101


def test_the_calls_of_a_burst_have_about_the_same_chance():
    """A time step every 10 s, with a call for each of 20 blocks of the mesh."""
    limit = Part("rate_limit", 100)
    kept = 500 * np.array([[limit.chance(500, 10 * t) for _ in range(20)] for t in range(1, 61)])
    first, *_, last = kept[10:].sum(axis=0)
    assert first < 1.5 * last and kept.sum() == pytest.approx(100 * 600, rel=0.1)


def test_within_the_limit_every_row_is_kept():
    assert Part("rate_limit", 100).chance(100, 0) == 1


def test_a_rank_counts_what_it_leaves_out(store, monkeypatch):
    monkeypatch.setenv("AMS_COLLECT_RATE", "1000")
    with ams.Executor("d", rtol=1e-3) as executor:
        executor.execute(lambda *_: None, [np.ones(100_000)], outs=[np.ones(100_000)])
    rows = stored_rows(store)
    assert 800 < len(rows) == 100_000 - executor.stats().sampled_out < 1200
    np.testing.assert_allclose(rows.provenance["probability"], 0.01)
    monkeypatch.setenv("AMS_COLLECT_RATE", "fast")
    with pytest.raises(ams.AMSError, match="AMS_COLLECT_RATE must be a number above 0"):
        ams.Executor("d", rtol=1e-3)
