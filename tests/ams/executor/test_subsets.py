"""Physics that works on the caller's arrays, but not on every subset of their rows.

The given model accepts a first input below 0.5, and adds 100 to the truth.
"""

import numpy as np
import pytest
import torch
from CoolProp.CoolProp import PropsSI

import ams
from devices import anywhere  # noqa: F401
from servers import mpiexec
from support import linear_model, run, save, script

# ruff: noqa: F811


def marked(weight):
    return {"model": save(linear_model(weight, 100)), "threshold": 0.5}


def with_misses(*misses, rows=40):
    x = np.linspace(0, 0.4, rows)
    x[7 : 7 + len(misses)] = misses
    return x


@pytest.mark.parametrize("misses", [[0.9], [-np.inf], [50.0, 60.0]], ids=str)
def test_coolprop_with_one_row_and_with_only_rows_that_fail(misses, caplog):
    @ams.surrogate("d", **marked([[0], [0]]))
    def water(x):
        return PropsSI(["D", "C"], "T", 350 - 50 * x, "P", np.full(len(x), 1e5), "Water")

    x = with_misses(*misses)
    missed = ~(abs(x) < 0.5)
    wanted = np.where(missed[:, None], water.__wrapped__(x), 100)
    water(x)
    for _ in range(5):
        np.testing.assert_array_equal(water(x), wanted)
    assert water.stats().surrogate_rows == 5 * (~missed).sum() and not caplog.text


def test_a_call_of_one_row_keeps_the_shape_that_the_function_gives(caplog):
    f = ams.surrogate("d", **marked([[1], [2]]))(lambda x: np.outer(x, [1, 2]).squeeze())
    x = with_misses()
    for _ in range(2):
        assert f(x[-1:]).tolist() == [0.4, 0.8]
        assert f(x).shape == (40, 2)
    assert f.stats().surrogate_rows == 40 and caplog.text.count("drops the row axis") == 1


@pytest.mark.parametrize("style", ["decorator", "executor"])
def test_physics_with_a_field_of_its_own_gets_whole_calls(style, caplog):
    gamma, executor = np.arange(12.0), ams.Executor("d", **marked([[0]]))

    def execute(x):
        y = np.empty(12)
        executor.execute(lambda ins, _, outs: np.multiply(*ins, gamma, out=outs[0]), [x], outs=[y])
        return y

    decorated = ams.surrogate("d", **marked([[0]]))(lambda x: gamma * x)
    f = decorated if style == "decorator" else execute
    for count in (1, 1, 4, 2, 0):  # with eight spare rows, four would be as many as the caller's
        x = with_misses(*[0.9] * count, rows=12)
        assert f(x).tolist() == (gamma * x).tolist()
    assert caplog.text.count("it fails on a subset of the rows") == 1


def test_an_error_on_the_whole_arrays_is_the_one_that_the_caller_gets():
    @ams.surrogate("d", **marked([[1]]))
    def f(x):
        if (x > 1).any():
            raise ValueError(f"cell {x.argmax()} of {len(x)}")
        return x.copy()

    f(with_misses())
    for _ in range(4):
        with pytest.raises(ValueError, match="cell 7 of 40") as caught:
            f(with_misses(2.0))
        assert caught.value.__context__ is None
    assert f(with_misses()).min() == 100


@pytest.mark.parametrize("least", [2, 40])
@pytest.mark.parametrize("row_dims", [1, 2])
def test_a_failed_attempt_leaves_nothing_in_the_inouts(anywhere, least, row_dims):
    def physics(ins, inouts, outs):
        inouts[0].mul_(2)
        if len(inouts[0]) < least:
            raise IndexError

    x = torch.tensor(with_misses(0.75), device=anywhere)
    state = x.clone().reshape(8, 5).T if row_dims == 2 else x.clone()
    ams.Executor("d", **marked([[2]]), row_dims=row_dims).execute(physics, inouts=[state])
    wanted = 2 * x + 100 * (x < 0.5) * (least == 2)
    found = state.T.flatten() if row_dims == 2 else state
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4)


def test_the_functions_of_llnl_ams_and_a_balanced_call_are_guarded_too():
    program = f"""
        import numpy as np, ams
        from mpi4py import MPI

        def physics(ins, inouts, outs):
            inouts[0][:] = 2 * inouts[0].squeeze()[:]

        ams.AMSInit()
        path = {str(marked([[2]])["model"])!r}
        handle = ams.AMSCreateExecutor(ams.AMSRegisterAbstractModel("d", 0.5, path))
        x, y = np.array([[0.25, 0.25, 0.25, 1]] * 2)
        ams.AMSExecute(handle, physics, inouts=[x])
        with ams.Executor("d", model=path, threshold=0.5, comm=MPI.COMM_WORLD, balance=True) as e:
            e.execute(physics, inouts=[y])
        assert x.tolist() == y.tolist() == [100.5, 100.5, 100.5, 2]
    """
    run([*mpiexec(2), *script(program)], timeout=100)
