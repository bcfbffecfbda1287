"""Executors with a store: what they send, and which models they take up."""

import math
from dataclasses import replace

import numpy as np
import pytest

import ams
from ams.data.rows import Reason
from ams.settings import Settings
from ams.transport.messages import Publication
from core_parts import Part
from support import Recorder, dear, drain, linear_model, publish, run, script, stored_rows, wait_for

DOUBLE = linear_model([[2]], 1)


def call(executor, x=None):
    x = np.linspace(0, 1, 1000) if x is None else x
    y = np.empty_like(x)
    executor.execute(Recorder(lambda x: dear(x, 2 * x + 1)), [x], outs=[y])
    return y


def test_rows_are_stored_as_they_were_before_and_after_the_physics(store):
    def physics(ins, inouts, outs):
        outs[0][:] = ins[0] + inouts[0]
        inouts[0] *= 2
        ins[0][:] = 0  # scratch space

    with ams.Executor("Δp état", rtol=1e-3) as executor:
        fields = [np.array(values, np.float32) for values in ([1, 2], [10, 20], [0, 0])]
        executor.execute(physics, *([field] for field in fields))
    drain(store)
    inputs, outputs = ams.Store(store).read("Δp état")
    assert inputs.tolist() == [[1, 10], [2, 20]] and outputs.tolist() == [[11, 20], [22, 40]]
    assert inputs.dtype == outputs.dtype == np.float32


def test_small_calls_are_batched_and_large_ones_split(store, monkeypatch):
    monkeypatch.setenv("AMS_MODE", "collect")
    with ams.Executor("d", rtol=1e-3) as executor:
        for number in range(3000):
            call(executor, np.array([float(number)]))
        call(executor, np.arange(3000.0, 1_000_000))
    sizes = [path.stat().st_size for path in store.glob("exchange/frames/*")]
    assert 30 < len(sizes) < 500 and max(sizes) < 1.1 * 2**20
    np.testing.assert_array_equal(np.sort(stored_rows(store).inputs[:, 0]), np.arange(1_000_000))


def test_each_stored_row_says_why_and_at_what_odds(store_writer):
    publish(store_writer, DOUBLE)
    with ams.Executor("d", rtol=1e-3) as executor:
        call(executor, np.linspace(0, 1, 3000))
    rows = stored_rows(store_writer.root)
    audit, provenance = rows.inputs[:, 0] < 0.5, rows.provenance
    assert len(rows) == executor.stats().physics_rows and (provenance["model"] == 1).all()
    assert (provenance["reason"] == np.where(audit, Reason.ACCEPTED, Reason.UNCERTAIN)).all()
    rate = Part("budget", 0.01).audit_rate(1500)
    np.testing.assert_allclose(provenance["probability"], np.where(audit, rate, 1))
    assert (
        provenance["drawn"][audit].all() and abs(provenance["drawn"][~audit].mean() - rate) < 0.05
    )


def test_models_are_swapped_in_and_taken_away_while_calls_go_on(store_writer):
    with ams.Executor("d", rtol=1e-3) as executor:

        def until(happened):
            wait_for(lambda: (call(executor), happened(executor.stats()))[1])

        call(executor)
        for version in (1, 2):
            publish(store_writer, DOUBLE)
            until(lambda stats, version=version: version in stats.models)
        before = executor.stats().no_model
        store_writer.publish("d", None)
        until(lambda stats: stats.no_model > before)


@pytest.mark.parametrize("damage", ["newer format", "cut short"])
def test_the_old_model_serves_on_when_a_new_one_cannot_load(store_writer, caplog, damage):
    data = publish(store_writer, DOUBLE).path.read_bytes()
    newer = data.replace(b'"ams_format":"2"', b'"ams_format":"9"')
    with ams.Executor("d", rtol=1e-3) as executor:
        call(executor)
        model = newer if damage == "newer format" else data[:-8]
        store_writer.directory.publish(Publication(2**62, "d", DOUBLE.schema, 2, model))
        wait_for(lambda: "cannot use the published model" in caplog.text)
        call(executor)
    assert ("format '9'" if damage == "newer format" else "damaged") in caplog.text
    assert executor.stats().models == [1] and executor.stats().no_model == 0


@pytest.mark.parametrize(
    ("terms", "used"),
    [({"rtol": 1e-2}, True), ({"rtol": 1e-4}, False), ({"rtol": 1e-3, "risk": 1e-3}, False)],
)
def test_a_model_is_used_only_for_a_tolerance_that_it_covers(store_writer, terms, used):
    publish(store_writer, DOUBLE)
    with ams.Executor("d", **terms) as executor:
        call(executor)
    assert bool(executor.stats().surrogate_rows) == used


def test_collect_keeps_every_row_and_off_keeps_none(store_writer, monkeypatch):
    publish(store_writer, DOUBLE)
    for mode in ("collect", "off"):
        monkeypatch.setenv("AMS_MODE", mode)
        with ams.Executor("d", rtol=1e-3) as executor:
            call(executor)
        assert executor.stats().surrogate_rows == 0 and len(stored_rows(store_writer.root)) == 1000


def test_frozen_repeats_bit_for_bit_and_hears_nothing(store_writer, monkeypatch):
    publish(store_writer, linear_model([[2]], 1.0001))
    monkeypatch.setenv("AMS_MODE", "frozen")
    with ams.Executor("d", rtol=1e-3) as first, ams.Executor("d", rtol=1e-3) as second:
        wanted = [call(first) for _ in range(5)]
        publish(store_writer, linear_model([[2]], 1.0002))
        first.close()  # returns after a whole tick of the link
        np.testing.assert_array_equal([call(second) for _ in range(5)], wanted)
    assert second.stats().audits > 0 and second.stats().models == [1]
    assert drain(store_writer.root).shards == 0


def test_a_domain_reused_with_other_fields_is_refused_with_a_way_out(store):
    with ams.Executor("d", rtol=1e-3) as executor:
        call(executor)
    drain(store)
    wanted = r"ins\[0\] has 2 columns, not 1 as in the store; .*ams store remove"
    with ams.Executor("d", rtol=1e-3) as executor, pytest.raises(ams.AMSError, match=wanted):
        call(executor, np.ones((3, 2)))


FLUID = """
    import sys, numpy as np, ams

    class Cell:
        offset = float(sys.argv[2])

    @ams.surrogate("d", rtol=1e-3)
    def f(x, fluid, cell):
        return 2 * x + cell.offset

    f(np.linspace(0, 1, 1000), sys.argv[1], Cell())
    print(f.stats().surrogate_rows > 0, f.stats().bypassed)
"""


def test_a_later_run_uses_the_model_at_once_unless_its_arguments_differ(store_writer):
    command = script(FLUID)
    assert run([*command, "CO2", 1]).stdout == "False 0\n"
    drain(store_writer.root)
    publish(store_writer, replace(DOUBLE, schema=store_writer.domain("d").schema))
    for other in (run([*command, "N2", 1]), run([*command, "CO2", 1.1])):
        assert other.stdout == "False 1000\n" and "other arguments" in other.stderr
    assert len(stored_rows(store_writer.root)) == 1000
    assert run([*command, "CO2", 1]).stdout == "True 0\n"


def test_a_store_that_cannot_be_made_drops_rows_and_counts_them(store, caplog):
    store.write_text("a file")
    with ams.Executor("d", rtol=1e-3) as executor:
        assert call(executor)[-1] == 3
    assert executor.stats().dropped == 1000 and "rows are dropped" in caplog.text


def test_writes_that_fail_halfway_leave_no_damaged_frame(store):
    program = """
        import resource, numpy as np, ams
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        f = ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x)
        print(f(np.ones(5000)).sum())
    """
    assert run(script(program)).stdout == "10000.0\n"
    assert drain(store).quarantined == 0 and not list(store.glob("exchange/frames/*"))
    with ams.store.writer.StoreWriter(store).catalog.reading() as catalog:
        assert catalog.stats()["d"].dropped == 5000


def test_one_of_very_many_ranks_keeps_its_rows_until_its_turn_or_its_end(store_writer, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "100000")
    monkeypatch.setenv("PMI_RANK", "99999")
    monkeypatch.setenv("AMS_COLLECT_RATE", "inf")
    with ams.Executor("d", rtol=1e-3) as executor:
        call(executor)
        for version in (1, 2):  # so the link's thread has had a whole tick
            publish(store_writer, DOUBLE)
            wait_for(
                lambda v=version: (call(executor, np.ones(100)), v in executor.stats().models)[1]
            )
        assert not drain(store_writer.root).rows
    assert len(stored_rows(store_writer.root)) == executor.stats().physics_rows


@pytest.mark.parametrize(
    ("variables", "rate"),
    [
        ({"PMI_SIZE": "50"}, math.inf),
        ({"SLURM_NTASKS": "10000"}, 10),
        ({"SLURM_NTASKS": "10000", "AMS_COLLECT_RATE": "500"}, 500),
        ({"SLURM_NTASKS": "10000", "AMS_COLLECT_RATE": "inf"}, math.inf),
        ({"SLURM_NTASKS": "10000", "ENVIRONMENT": "BATCH"}, math.inf),  # the script's own process
        ({"SLURM_NTASKS": "10000", "ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "0"}, 10),
    ],
)
def test_the_collection_budget_follows_the_jobs_size(monkeypatch, variables, rate):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Settings.from_environment().collect_rate == rate
