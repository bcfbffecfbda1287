import itertools
import re
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import ams
from support import Recorder, linear_model, run, save, script


def refused(message):
    return pytest.raises(ams.AMSError, match=re.escape(message))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ins": [np.ones(5), np.ones(4)]}, "eos: ins[1] has 4 rows, but ins[0] has 5"),
        ({"inouts": [np.ones(6)]}, "inouts[0] has 6 rows, but ins[0] has 5"),
        ({"ins": [np.ones(5), np.ones((5, 3))]}, "(ins[0], ins[1]) have 4 columns, not 2"),
        ({"ins": [np.ones(5)], "inouts": [read_only(np.ones(5))]}, "inouts[0] is read-only"),
        ({"ins": [np.ones(5), [1] * 5]}, "or an array with DLPack, but is of type list"),
        ({"ins": [np.ones(5), np.ones(5, complex)]}, "ins[1] must hold float32, float64"),
        ({"ins": np.ones((2, 5))}, "ins must be a list of arrays, but is ndarray"),
        ({"ins": []}, "at least one field in ins or inouts"),
        ({"ins": [np.ones((5, 5000))]}, "1 to 4096 input columns, but got 5000"),
        ({"row_dims": 2}, "ins[0] has shape (5,), but needs at least 2 row axes"),
        ({"row_dims": 0}, "row_dims must be a whole number of at least 1"),
    ],
)
def test_a_bad_call_is_refused_before_anything_is_written(fields, message):
    executor = ams.Executor("eos", model=save(linear_model([[1, 1]])), threshold=9)
    out, physics = np.zeros(5), Recorder(None)
    good = {"ins": [np.ones(5), np.ones(5)], "outs": [out]}
    with refused(message):
        executor.execute(physics, **(good | fields))
    assert not out.any() and not physics.calls
    executor.execute(physics, **good)
    assert out.tolist() == [2] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rtol": 0}, "eos: rtol or atol must be above zero for every output"),
        ({"rtol": [1e-3, 0]}, "rtol or atol must be above zero"),
        ({"rtol": -1e-3}, "rtol must be a finite number of at least 0"),
        ({"rtol": "1e-3"}, "but got '1e-3'"),
        ({"rtol": 1e-3, "atol": np.nan}, "atol must be a finite number"),
        ({"rtol": 1e-3, "risk": 0}, "risk must be above 0 and below 1, but got 0"),
        ({"threshold": np.nan}, "threshold must be a number"),
        ({"model": "missing.safetensors", "threshold": 1}, "missing.safetensors does not exist"),
    ],
)
def test_bad_terms_are_refused_at_once(options, message):
    for make in (ams.Executor, ams.surrogate):
        with refused(message):
            make("eos", **options)


@pytest.mark.parametrize("name", ["", " ", "..", "../x", "a\\b", "a\n", "\ud800", "x" * 256, 7])
def test_an_unusable_domain_name(name):
    with refused("a domain name must"):
        ams.Executor(name, rtol=1e-3)


@pytest.mark.parametrize("count", [4096, 20_000])
def test_the_work_for_many_fields_is_in_proportion_to_their_number(count):
    fields, steps = [np.zeros(2)] * count, itertools.count()
    physics = Recorder(lambda *ins: len(ins))
    function = ams.surrogate("d", rtol=1e-3)(lambda *ins: physics.calls.append(0) or ins[0])
    executor = ams.Executor("d", rtol=1e-3)

    def trace(*_):
        assert next(steps) < 1000 * count
        return trace

    for call in (
        partial(executor.execute, physics, fields, outs=fields[:1]),
        partial(function, *fields),
    ):
        with (
            refused(f"1 to 4096 input columns, but got {count}") if count > 4096 else nullcontext()
        ):
            sys.settrace(trace)
            try:
                call()
            finally:
                sys.settrace(None)
    assert len(physics.calls) == (0 if count > 4096 else 2)


@pytest.mark.parametrize("first", [True, False])
def test_species_on_the_first_axis_get_a_hint_to_transpose(first):
    fields = [np.ones((9, 50)), np.ones(50)][:: 1 if first else -1]
    with refused(f"the rows must be on the first axis, so transpose ins[{int(not first)}]"):
        ams.Executor("d", rtol=1e-3).execute(print, fields, outs=[np.ones(50)])
    function = ams.surrogate("d", rtol=1e-3)(lambda a, b: a)
    with refused(f"so transpose {'a' if first else 'b'}"):
        function(*fields)
    with refused("b has 9 rows, but a has 50; pass constants that are not rows as a tuple"):
        function(np.ones(50), np.ones(9))


def test_too_many_tolerances():
    with refused("rtol has 3 values, but there are 1 outputs with 2 columns"):
        ams.Executor("d", rtol=[1, 2, 3]).execute(print, [np.ones(1)], outs=[np.ones((1, 2))])


def test_an_uncalibrated_model_needs_a_threshold():
    with refused("is not calibrated, so give a threshold"):
        ams.Executor("d", rtol=1e-3, model=save(linear_model([[1]], threshold=None)))


def test_other_fields_in_a_later_call():
    executor = ams.Executor("d", rtol=1e-3)
    executor.execute(Recorder(abs), [np.ones(3)], outs=[np.ones(3)])
    executor.execute(Recorder(abs), [np.ones((4, 1), np.float32)], outs=[np.ones((4, 1))])
    with refused("outs[0] has 2 columns, not 1 as in the first call; use another domain name"):
        executor.execute(Recorder(abs), [np.ones(3)], outs=[np.ones((3, 2))])


def test_physics_that_replaces_an_output():
    def physics(ins, inouts, outs):
        outs[0] = 2 * ins[0]

    with refused("the physics replaced outs[0], but must write into it"):
        ams.Executor("d", rtol=1e-3).execute(physics, [np.ones(3)], outs=[np.ones(3)])


def test_a_closed_executor():
    with ams.Executor("d", rtol=1e-3) as executor:
        executor.close()
    with refused("d: the executor is closed"):
        executor.execute(print, [np.ones(1)], outs=[np.ones(1)])


def test_an_unknown_mode_lists_the_modes(monkeypatch):
    monkeypatch.setenv("AMS_MODE", "train")
    with refused("AMS_MODE is 'train', but must be learn, collect, frozen, off"):
        ams.Executor("d", rtol=1e-3)


def test_physics_that_returns_its_result_is_warned_of():
    program = """
        import sys, numpy as np, ams
        for physics in (lambda ins, _, outs: np.abs(*ins, out=outs[0]), lambda ins, *_: 2 * ins[0]):
            ams.Executor("d", rtol=1e-3).execute(physics, [np.ones(3)], outs=[np.ones(3)])
            print("done", file=sys.stderr)
    """
    first, warning, _ = run(script(program)).stderr.splitlines()
    assert first == "done" and "must write into its outputs" in warning
