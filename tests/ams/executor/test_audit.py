import numpy as np
import pytest
import torch

import ams
from ams.core.binding import MIN_RATE
from core_parts import STEADY_RATE, Part, ffi, lib, new_auditor
from support import Recorder, linear_model, publish, save


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")  # for seeded draws
    return ams.Executor("d", rtol=1e-3, model=save(linear_model([[2]], 1)))


def test_misses_and_audits_share_one_callback(executor):
    x, y, physics = np.linspace(0, 1, 2000), np.empty(2000), Recorder(lambda x: 2 * x + 1)
    executor.execute(physics, [x], outs=[y])
    (sent,), stats = physics.calls, executor.stats()
    assert stats.audits == np.count_nonzero(sent < 0.5) > 0
    assert (stats.uncertain, stats.violations, stats.surrogate_rows) == (1000, 0, 2000 - len(sent))
    np.testing.assert_array_equal(y[np.isin(x, sent)], 2 * sent + 1)


@pytest.mark.parametrize("truth", [lambda x: 3 * x + 2, lambda x: np.nan * x, lambda x: x + np.inf])
def test_a_failed_audit_is_made_good_before_the_call_returns(executor, truth, caplog):
    x, sizes = np.linspace(0, 1, 2000), []
    state = x.copy()

    def physics(ins, inouts, outs):
        sizes.append(len(inouts[0]))
        inouts[0][:] = truth(inouts[0])

    executor.execute(physics, inouts=[state])
    np.testing.assert_array_equal(state, truth(x))
    assert len(sizes) == 2 and sum(sizes) == 2000 and "withdrawn" in caplog.text
    executor.execute(physics, inouts=[x])
    stats = executor.stats()
    assert sizes[2:] == [2000] and stats.surrogate_rows == 0 and stats.withdrawn == [0]
    assert stats.uncertain + stats.audits + stats.recomputed + stats.no_model == 4000


def test_a_change_is_caught_in_calls_of_one_row_after_a_good_past(executor):
    x, y = np.full(200_000, 0.25), np.empty(200_000)
    executor.execute(Recorder(lambda x: 2 * x + 1), [x], outs=[y])
    wrong, changed = 0, Recorder(lambda x: 7.0)
    while not executor.stats().withdrawn:
        executor.execute(changed, [x[:1]], outs=[y[:1]])
        wrong += y[0] != 7
        assert wrong < 5 / STEADY_RATE


def test_each_output_has_its_own_tolerance(monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")
    model, x = save(linear_model([[0], [0]], [1.0, 1.05])), np.zeros(500)

    def violations(**tolerance):
        executor = ams.Executor("d", model=model, **tolerance)
        executor.execute(
            lambda _, __, outs: [out.fill(1) for out in outs], [x], outs=[x + 0, x + 0]
        )
        return executor.stats().violations

    assert violations(rtol=[1e-3, 0.1]) == violations(rtol=1e-3, atol=[0, 0.06]) == 0
    assert violations(rtol=[0.1, 1e-3]) > 0


def auditor_after(answers, violating=0, risk=0.01):
    """In a run that has had so many answers, and so many violations by the audits' estimate."""
    budget = Part("budget", risk)
    budget.credit(answers)
    budget.charge(violating, 0.5)
    return new_auditor(budget)


def audits_until_alarm(rate, rng, limit):
    auditor = auditor_after(10**7)
    for calls, violations in enumerate(rng.binomial(20, rate, limit // 20), start=1):
        if auditor.judge(40, 20, violations, 0.5).finding == lib.AUDITS_ALARM:
            return 20 * calls
    return None


def test_a_sound_model_is_rarely_withdrawn_and_a_poor_one_soon():
    rng = np.random.default_rng(0)
    assert sum(audits_until_alarm(0.005, rng, 20_000) is not None for _ in range(100)) <= 3
    assert np.median([audits_until_alarm(0.05, rng, 20_000) for _ in range(100)]) < 400


def test_the_rate_falls_with_the_answers_and_rises_after_a_violation():
    auditor = auditor_after(0)
    assert auditor.rate(5, 0) == 1
    auditor.judge(5, 5, 0, 1)
    assert 0.25 < auditor.rate(100, 0) < 0.3
    auditor.count(10**6, 0, auditor.rate(10**6, 0))
    assert auditor.rate(100, 0) == STEADY_RATE
    auditor.judge(100, 1, 1, STEADY_RATE)
    assert auditor.rate(100, 0) > 10 * STEADY_RATE


def test_a_long_run_is_audited_less_only_while_it_has_violations_to_spare():
    def rate(*past, risk=0.01):
        auditor = auditor_after(*past, risk=risk)
        auditor.judge(200, 100, 0, 0.5)
        return auditor.rate(10**7, 0)

    assert rate(10**6, 0) == STEADY_RATE > rate(3 * 10**6, 0) > rate(10**7, 0) == MIN_RATE
    assert rate(10**7, 75_000) == rate(10**7, 0, risk=0.001) == STEADY_RATE


def test_a_run_beyond_its_aim_is_watched_more_closely():
    within, beyond = auditor_after(100_000, 400), auditor_after(100_000, 750)
    for auditor in (within, beyond):
        auditor.judge(200, 100, 0, 0.5)
    assert beyond.rate(10_000, 0) > 2 * within.rate(10_000, 0)
    findings = [auditor.judge(40, 20, 2, 0.5).finding for auditor in (within, beyond)]
    assert findings == [lib.AUDITS_PASS, lib.AUDITS_ALARM]


@pytest.mark.parametrize("rows", [1, 7, 500])
@pytest.mark.parametrize("rate", [0.005, 0.1, 0.6])
def test_every_place_in_a_call_is_drawn_at_the_rate(rate, rows):
    random, drawn, calls = ffi.new("Random *", [rows]), np.zeros(rows), 3000
    for _ in range(calls):
        row = -1
        while (row := lib.next_drawn_row(random, rate, row + 1, rows)) < rows:
            drawn[row] += 1
    spread = np.sqrt(calls * rate * (1 - rate))
    assert np.abs(drawn - calls * rate).max() < 5 * spread
    assert abs(drawn.mean() - calls * rate) < 4 * spread / np.sqrt(rows)


def edited(share):
    """The model's own function, but for a share of the rows that lie in [0, 0.5)."""
    return Recorder(lambda x: (2 * x + 1) * np.where(x < share / 2, 1.05, 1))


def wrong_answers(executor, physics, rows, rng):
    x, y = rng.random(rows) / 2, np.empty(rows)
    executor.execute(physics, [x], outs=[y])
    return np.count_nonzero(np.abs(y / physics.function(x) - 1) > 1e-3)


@pytest.mark.parametrize("share", [0.015, 0.05, 0.5])
def test_a_large_first_call_keeps_the_promise_after_an_edit(executor, share):
    wrong = wrong_answers(executor, edited(share), 20_000, np.random.default_rng(0))
    assert wrong <= 0.01 * executor.stats().surrogate_rows + 10


@pytest.mark.parametrize("rows", [1, 64, 3000])
def test_a_model_just_beyond_the_risk_is_made_up_for(executor, rows):
    rng, physics = np.random.default_rng(0), edited(0.013)
    wrong = sum(wrong_answers(executor, physics, rows, rng) for _ in range(30_000 // rows))
    assert wrong <= 0.01 * executor.stats().surrogate_rows + 10


@pytest.mark.parametrize("source", ["given", "published"])
@pytest.mark.parametrize("closed", [True, False])
def test_evidence_outlasts_an_executor(store_writer, monkeypatch, source, closed):
    monkeypatch.setenv("AMS_MODE", "frozen")
    model, rng = linear_model([[2]], 1), np.random.default_rng(0)
    path = save(model) if source == "given" else publish(store_writer, model) and None

    def steps(physics):
        for _ in range(100):
            executor = ams.Executor("d", rtol=1e-3, model=path)
            wrong = wrong_answers(executor, physics, 200, rng)
            yield wrong, executor.stats().surrogate_rows
            if closed:
                executor.close()

    _, answers = np.array(list(steps(edited(0)))).T
    assert answers[:3].mean() < 160 and answers[-25:].mean() > 188
    wrong, answers = np.array(list(steps(edited(0.2)))).T
    assert wrong.sum() < 200 and not answers[-50:].any()


@pytest.mark.parametrize("kind", ["all open", "two tolerances", "a torch module"])
def test_many_executors_have_one_budget(monkeypatch, kind):
    class Double(torch.nn.Module):
        def forward(self, x):
            return 2 * x + 1, x[:, 0]

    monkeypatch.setenv("AMS_MODE", "frozen")
    model, rng = save(linear_model([[2]], 1)), np.random.default_rng(0)
    options = {"model": Double(), "threshold": 0.5} if "torch" in kind else {"model": model}
    executors, wrong = [], 0
    for step in range(200):
        rtol = 1e-3 / (1 + step % 2 if kind == "two tolerances" else 1)
        executors.append(ams.Executor("d", rtol, **options))
        wrong += wrong_answers(executors[-1], edited(0.05), 50, rng)
        if kind != "all open":
            executors[-1].close()
    assert wrong <= 0.01 * sum(each.stats().surrogate_rows for each in executors) + 20
