"""Balanced calls on real MPI ranks."""

import json
import signal
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ams
from ams.transport.directory import DirectoryTransport
from servers import mpiexec
from support import linear_model, publish, run, save, script, stored_rows, wait_for

# The model of these tests gives 2x + 1, and accepts the rows with x below 0.5.
PRELUDE = """
import json, pathlib, numpy as np, ams
from mpi4py import MPI

comm, seen = MPI.COMM_WORLD, []
rank = comm.rank

def physics(ins, inouts, outs):
    seen.append(len(ins[0]))
    outs[0][:] = 2 * ins[0] + 1

def call(executor, x, physics=physics):
    y = np.empty(len(x))
    executor.execute(physics, [np.array(x, float)], outs=[y])
    return y

def report(*values):
    pathlib.Path(f"{rank}.json").write_text(json.dumps(values))
"""


def command(code, ranks):
    return [*mpiexec(ranks), *script(PRELUDE + textwrap.dedent(code))]


def reports(ranks):
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in range(ranks)]


def on_ranks(code, ranks=2):
    run(command(code, ranks), timeout=100)
    return reports(ranks)


def test_rows_are_spread_evenly_and_come_back_to_their_places():
    code = """
        def step(ins, inouts, outs):
            seen.append(len(ins[0]))
            outs[0][:] = ins[0] > 3
            inouts[0] *= ins[0][:, None, None]

        rows = [10, 0, 1][rank]
        x, flags = np.arange(2.0 * rows, dtype=np.float32)[::2] + rank, np.empty(rows, bool)
        state = np.asfortranarray(np.arange(6.0 * rows).reshape(rows, 2, 3))
        wanted = state * x[:, None, None]
        with ams.Executor("d", rtol=1e-3, comm=comm, balance=True) as executor:
            executor.execute(step, [x], [state], [flags])
            executor.execute(step, [x[:0]], [state[:0]], [flags[:0]])
        report(seen, bool((state == wanted).all() and (flags == (x > 3)).all()))
    """
    assert on_ranks(code, 3) == [[[4], True], [[3], True], [[4], True]]


def test_only_misses_move_and_their_own_rank_stores_them(store):
    code = f"""
        ams.AMSInit()
        model = ams.AMSRegisterAbstractModel("d", 0.5, {str(save(linear_model([[2]], 1)))!r})
        policy = ams.AMSExecPolicy.AMS_BALANCED
        executor = ams.AMSCreateDistributedExecutor(model, comm, rank, 2, policy)
        x, y = np.array([[0, 5, 0, 6, 7, 0, 8.0], [0.25] * 7][rank]), np.empty(7)
        ams.AMSExecute(executor, physics, [x], outs=[y])
        ams.AMSFinalize()
        report(seen, bool((y == 2 * x + 1).all()))
    """
    assert on_ranks(code) == [[[2], True], [[2], True]]
    rows = stored_rows(store)
    assert np.hstack([rows.inputs, rows.outputs]).tolist() == [[5, 11], [6, 13], [7, 15], [8, 17]]


def test_without_balancing_no_rank_waits_for_another():
    code = """
        if rank == 0:
            call(ams.Executor("d", rtol=1e-3, comm=comm), range(8))
        report(seen)
    """
    assert on_ranks(code) == [[[8]], [[]]]


@pytest.mark.parametrize("model", [False, True])
def test_a_failure_on_one_rank_is_raised_on_all_and_changes_nothing(model):
    options = {"model": str(save(linear_model([[2]], 1))), "threshold": 0.5} if model else {}
    code = f"""
        def fragile(ins, inouts, outs):
            inouts[0][:] = 2 * inouts[0] + 1
            if rank == 1 and broken:
                raise KeyError("no table")

        executor, outcomes = ams.Executor("d", comm=comm, balance=True, **{options}), []
        for broken, misshapen in ((True, False), (False, True), (False, False)):
            x = np.array([[1.0, 2, 3, 4], [0.25]][rank])
            try:
                executor.execute(fragile, inouts=["text" if misshapen and rank == 0 else x])
            except Exception as error:
                outcomes.append(f"{{type(error).__name__}} {{error}}"[:37])
            outcomes.append(x.tolist())
        report(*outcomes)
    """
    assert on_ranks(code) == [
        [
            *("AMSError d: the call failed on rank 1", [1, 2, 3, 4]),
            *("InputError d: inouts[0] must be a Num", [1, 2, 3, 4], [3, 5, 7, 9]),
        ],
        ["KeyError 'no table'", [0.25], "AMSError d: the call failed on rank 0", [0.25], [1.5]],
    ]


def test_an_audit_that_fails_on_one_rank_is_made_good_by_both(store_writer):
    publish(store_writer, linear_model([[2]], 1))
    code = """
        def kinked(ins, inouts, outs):
            seen.append(len(ins[0]))
            outs[0][:] = 2 * np.abs(ins[0]) + 1

        executor = ams.Executor("d", rtol=1e-3, comm=comm, balance=True)
        y = call(executor, [[-1] * 1000, [0.25] * 10][rank], kinked)
        answered, shares = executor.stats().surrogate_rows, seen[:]
        call(executor, [0.25] * 1000, kinked)
        report(sorted(set(y)), len(shares), executor.stats().no_model)
    """
    assert on_ranks(code) == [[[3], 2, 1000], [[1.5], 2, 1000]]


def test_all_ranks_change_model_at_the_same_call(store_writer, spawn):
    """The second rank reads a copy of the store, so that it hears of a model later."""

    def relay():
        DirectoryTransport(Path("late")).publish(store_writer.directory.latest("d"))

    def taken_up(version):
        return Path("0.log").exists() and f"using model {version}" in Path("0.log").read_text()

    publish(store_writer, linear_model([[2]], 1))
    relay()
    code = """
        import logging, os
        os.environ["AMS_STORE"] = ["store", "late"][rank]
        logging.basicConfig(filename=f"{rank}.log", level=logging.INFO)
        executor, calls = ams.Executor("d", rtol=1e-3, comm=comm, balance=True), 0
        while not comm.allreduce(2 in executor.stats().models):
            call(executor, [0.25])
            calls += 1
        report(calls, executor.stats().models, executor.stats().no_model)
    """
    ranks = spawn(command(code, 2))
    try:
        wait_for(lambda: taken_up(1))
        publish(store_writer, linear_model([[2]], 1))
        wait_for(lambda: taken_up(2))
        relay()
        assert ranks.wait(60) == 0
    finally:
        ranks.send_signal(signal.SIGINT)
    first, second = reports(2)
    assert first == second and first[1:] == [[1, 2], 0]


def test_ranks_with_other_dtypes_keep_their_rows():
    code = """
        x = np.arange([6, 2][rank], dtype=[float, np.float32][rank])
        y = np.empty_like(x)
        ams.Executor("d", comm=comm, balance=True).execute(physics, [x], outs=[y])
        report(seen, bool((y == 2 * x + 1).all()))
    """
    assert on_ranks(code) == [[[6], True], [[2], True]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"balance": True}, "needs a communicator"), ({"comm": 0}, "of mpi4py, but is int")],
)
def test_balancing_needs_a_communicator(options, message):
    with pytest.raises(ams.AMSError, match=message):
        ams.Executor("d", rtol=1e-3, **options)
