import numpy as np
import pytest

import ams
from ams.domain.evidence import MIN_RATE, STEADY_RATE
from ams.domain.stats import Stats
from ams.executor.audit import Auditor
from support import Recorder, linear_model, save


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


def audits_until_alarm(rate, rng, limit):
    auditor = Auditor(risk=0.01, ranks=1, record=Stats())
    for calls, violations in enumerate(rng.binomial(20, rate, limit // 20), start=1):
        if auditor.weigh(20, violations) is not None:
            return 20 * calls
    return None


def test_a_sound_model_is_rarely_withdrawn_and_a_poor_one_soon():
    rng = np.random.default_rng(0)
    assert sum(audits_until_alarm(0.005, rng, 20_000) is not None for _ in range(100)) <= 3
    assert np.median([audits_until_alarm(0.05, rng, 20_000) for _ in range(100)]) < 400


def test_the_rate_falls_with_trust_and_rises_with_doubt():
    auditor = Auditor(risk=0.01, ranks=1, record=Stats())
    assert auditor.rate(5) == 1
    auditor.weigh(5, 0)
    assert auditor.rate(100) == 0.25
    auditor.next_rate(10**6, 0)
    assert auditor.rate(100) == STEADY_RATE
    auditor.weigh(1, 1)
    assert auditor.rate(100) > 10 * STEADY_RATE


def test_a_long_run_is_audited_less_only_while_it_has_violations_to_spare():
    def rate(answers, violating, risk=0.01):
        auditor = Auditor(risk, 1, Stats(surrogate_rows=answers, violation_weight=violating))
        auditor.weigh(100, 0)
        return auditor.rate(10**7)

    assert rate(10**6, 0) == STEADY_RATE > rate(3 * 10**6, 0) > rate(10**7, 0) == MIN_RATE
    assert rate(10**7, 45_000) == rate(10**7, 0, risk=0.001) == STEADY_RATE


def test_a_run_beyond_its_aim_is_watched_more_closely():
    def auditor(violating):
        record = Stats(surrogate_rows=100_000, violation_weight=violating, max_weight=50)
        made = Auditor(risk=0.01, ranks=1, record=record)
        made.weigh(100, 0)
        return made

    within, beyond = auditor(400), auditor(800)
    assert beyond.rate(10_000) > 2 * within.rate(10_000)
    assert (within.weigh(20, 2), beyond.weigh(20, 2)) == (None, 2)
