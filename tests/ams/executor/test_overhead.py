"""The limit on overhead. The decisions are tested on made-up timings."""

import numpy as np
import pytest

import ams
from core_parts import Part, lib
from support import ams_command, linear_model, save, script

NETWORK = 2e-7


def drive(controller, calls, rows, physics, overhead, answered=None):
    """The time of some calls over that of the physics alone, and the share that stood aside."""
    total = aside = 0
    for _ in range(calls):
        if controller.debt_seconds > 0:
            controller.record_skipped([1, rows, physics(rows), rows, physics(rows)])
            total, aside = total + physics(rows), aside + 1
            continue
        served = answered is not None and not (controller.cheap or controller.probing)
        computed = round(rows * (1 - answered)) if served else rows
        seconds = physics(computed) + overhead + served * rows * NETWORK
        controller.record([1, rows, seconds, computed, physics(computed)], served)
        total += seconds
    return total / (calls * physics(rows)), aside / calls


@pytest.fixture
def controller():
    return Part("overhead", 15e-6, NETWORK)


@pytest.mark.parametrize("answered", [None, 0, 0.99])
def test_dear_physics_is_never_passed_over(controller, answered):
    assert drive(controller, 300, 256, lambda rows: 1e-4 * rows, 1e-4, answered)[1] == 0


@pytest.mark.parametrize("answered", [None, 0.99])
def test_physics_cheaper_than_a_network_is_left_alone_until_it_gets_dear(controller, answered):
    slowdown, _ = drive(controller, 50_000, 4096, lambda rows: 2e-6 + 1e-8 * rows, 3e-5, answered)
    assert controller.cheap and slowdown < 1.05
    assert drive(controller, 100, 4096, lambda rows: 1e-4 * rows, 3e-5, 0.99)[0] < 0.1


@pytest.mark.parametrize(
    ("rows", "physics", "answered"),
    [
        (1, lambda rows: 1e-4 * rows, None),  # collecting, and no model ever comes
        (4096, lambda rows: 3e-7 * rows, 0.1),  # a model that answers too little
        (1000, lambda rows: 4e-4 + 1e-8 * rows, 0.99),  # physics whose cost is all in the call
    ],
)
def test_what_does_not_pay_costs_a_bounded_share(controller, rows, physics, answered):
    calls = round(30 / physics(rows))
    slowdown, aside = drive(controller, calls, rows, physics, 4e-5, answered)
    assert (
        slowdown < 1 + lib.LOSS_SHARE + 1.2 * lib.LOSS_SECONDS / 30
        and aside > 0.3
        and not controller.cheap
    )


def test_a_run_with_an_ideal_gas_steps_aside_trains_nothing_and_says_so(store):
    program = """
        import numpy as np, ams
        pressure = ams.surrogate("gas", rtol=1e-3)(lambda density, energy: 0.4 * density * energy)
        x = np.random.default_rng(0).random(20_000)
        while pressure.stats().too_cheap < 20 * pressure.stats().no_model + 1:
            assert (pressure(x, x) == 0.4 * x * x).all()
        print(pressure.stats().no_model)
    """
    done = ams_command("run", "--", *script(program))
    assert "cheaper than a network, so AMS stepped aside" in " ".join(done.stderr.split())
    entries = ams.Store(store).entries("gas", "candidates")
    assert sum(entry.rows for entry in entries) == int(done.stdout)


@pytest.mark.parametrize(
    ("mode", "terms"), [("frozen", {"rtol": 1e-3}), ("learn", {"threshold": 1})]
)
def test_frozen_mode_and_a_raw_threshold_are_deaf_to_timings(monkeypatch, mode, terms):
    monkeypatch.setenv("AMS_MODE", mode)
    f = ams.surrogate("d", model=save(linear_model([[2]], 1)), **terms)(lambda x: 2 * x + 1)
    for _ in range(200):
        f(np.zeros(1000))
    assert f.stats().share > 0.9 and f.stats().too_cheap == f.stats().passed_over == 0


def test_an_executor_that_stands_aside_still_refuses_unequal_fields():
    def physics(ins, _, outs):
        np.add(ins[0], ins[0], out=outs[0])

    x, y = np.zeros((2, 10_000))
    executor = ams.Executor("d", rtol=1e-3, model=save(linear_model([[2]])))
    while not executor.stats().too_cheap:
        executor.execute(physics, [x], outs=[y])
    executor.execute(physics, [x + 1], outs=[y])
    assert (y == 2).all()
    with pytest.raises(ams.AMSError, match="has 5 rows"):
        executor.execute(physics, [x], outs=[y[:5]])
    with pytest.raises(ams.AMSError, match="has 10000 rows"):
        executor.execute(physics, [x[:0]], outs=[y])


def test_an_executor_that_is_closed_during_a_call_stays_closed(store):
    executor, x = ams.Executor("d", rtol=1e-3), np.zeros(3)
    executor.execute(lambda *_: executor.close(), [x], outs=[x])
    assert executor.stats().rows == executor.stats().dropped == 3
    with pytest.raises(ams.AMSError, match="closed"):
        executor.execute(print, [x], outs=[x])
