"""The audits and the threshold together, on simulated runs."""

import pytest

from benchmarks.promise import KINDS, kept, simulate_run
from core_parts import Part


@pytest.mark.parametrize("kind", KINDS)
def test_simulated_runs_keep_the_promise(kind):
    runs = [simulate_run(kind, seed, 0.01, 1e5) for seed in range(40)]
    assert sum(kept(kind, run, 0.01) for run in runs) >= 38
    assert max(run.answers / run.rows for run in runs) > 0.5


def test_a_call_gets_the_audits_of_its_rows_one_by_one():
    whole, parts, audits = Part("budget", 0.01), Part("budget", 0.01), 0
    for _ in range(2000):
        audits += 10 * parts.audit_rate(10)
        parts.credit(5)  # half of the allowance goes to violations
    assert 20_000 * whole.audit_rate(20_000) == pytest.approx(audits, rel=0.01)


def test_the_reserve_is_never_overdrawn():
    budget = Part("budget", 0.01)
    for rows in [1, 10**6, 100, 10**4] * 50:
        rate = budget.audit_rate(rows)
        budget.credit(rows * (1 - rate))
        budget.charge(budget.affordable(rate), rate)
        assert budget.reserve > 0 and 0 < rate < 1
    assert budget.escalation() > 3
