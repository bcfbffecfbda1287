"""Tensors and DLPack arrays as fields. The model adds 100 to the truth."""

import json
import re
import weakref
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import ams
from ams.data.rows import Reason
from ams.tensors.torch_backend import TorchBackend
from devices import anywhere, device  # noqa: F401
from servers import mpiexec
from support import linear_model, publish, run, save, script, stored_rows

# ruff: noqa: F811


def marked(weight, **options):
    return {"model": save(linear_model(weight, 100)), "threshold": 0.5} | options


def uniform(device, *shape):
    seeded = torch.Generator().manual_seed(sum(shape))
    return torch.rand(shape, generator=seeded, dtype=torch.float64).to(device)


def close(ours, wanted):
    torch.testing.assert_close(ours, wanted.to(ours.dtype), rtol=0, atol=1e-4)


def double(ins, inouts, outs):
    outs[0][...] = 2 * ins[0]


class Foreign:
    """Another library's array, from before DLPack 1.0."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class Standard(Foreign):
    """One whose library can make more of its kind."""

    @classmethod
    def from_dlpack(cls, array):
        return cls(torch.from_dlpack(array))


def test_without_a_model_the_physics_gets_the_callers_own_tensors(anywhere):
    x, y, seen = uniform(anywhere, 3), uniform(anywhere, 3, 2), []
    ams.Executor("d", rtol=1e-3).execute(lambda a, _, b: seen.extend(a + b), [x], outs=[y])
    assert seen[0] is x and seen[1] is y
    x.resize_(1000)  # which `Tensor.numpy` would have made impossible


@pytest.mark.parametrize("rows", [0, 1, 40])
def test_strided_fields_of_mixed_dtypes(anywhere, rows):
    gate, tensor = uniform(anywhere, 2 * rows)[::2], uniform(anywhere, 2, 3, rows).permute(2, 1, 0)
    state, out = uniform(anywhere, 2, rows).T, torch.empty(rows, device=anywhere)
    weight = (7 * uniform(anywhere, 3, 9)).floor()

    def truth(gate, tensor, state):
        return torch.column_stack([gate, tensor.flatten(1), state]) @ weight.T

    def physics(ins, inouts, outs):
        assert ins[1].shape[1:] == (3, 2) and ins[1].device == gate.device
        assert outs[0].dtype == torch.float32 and (ins[0] >= 0.5).all()
        result = truth(*ins, *inouts)
        outs[0][:], inouts[0][:] = result[:, 0], result[:, 1:]

    wanted = truth(gate, tensor, state) + 100 * (gate < 0.5)[:, None]
    executor = ams.Executor("d", **marked(weight.tolist()))
    executor.execute(physics, [gate, tensor], [state], [out])
    close(torch.column_stack([out, state]), wanted)
    assert executor.stats().uncertain == (gate >= 0.5).sum()


@pytest.mark.parametrize("with_model", [True, False])
def test_a_grid_with_ghost_cells(anywhere, with_model):
    x, whole = uniform(anywhere, 4, 7), torch.zeros(6, 9, device=anywhere)
    executor = ams.Executor("d", **(marked([[2]]) if with_model else {"rtol": 1e-3}), row_dims=2)
    executor.execute(double, [x], outs=[whole[1:-1, 1:-1]])
    close(whole, torch.nn.functional.pad(2 * x + 100 * with_model * (x < 0.5), (1, 1, 1, 1)))


def test_integer_and_boolean_fields(anywhere):
    def tensor(values, dtype):
        return torch.tensor(values, dtype=dtype, device=anywhere)

    def physics(ins, inouts, outs):
        outs[0][:], outs[1][:], outs[2][:] = 2**60 + 1, 5, False

    ins = [tensor([0.25, 0.75], torch.float32), tensor([3, 4], torch.int16)]
    outs = [tensor([0, 0], dtype) for dtype in (torch.int64, torch.int8, torch.bool)]
    ams.Executor("d", **marked([[0, 0.9], [0, 99], [0, 0]])).execute(physics, ins, outs=outs)
    assert [out.tolist() for out in outs] == [[103, 2**60 + 1], [127, 5], [True, False]]


def test_aliases_and_physics_that_raises(anywhere):
    x, executor = uniform(anywhere, 50), ams.Executor("d", **marked([[2]]))
    before = x.clone()
    with pytest.raises(ZeroDivisionError):
        executor.execute(lambda _, __, outs: (outs[0].zero_(), 1 / 0), [x], outs=[x])
    assert torch.equal(x, before)
    executor.execute(double, [x], outs=[x])
    close(x, 2 * before + 100 * (before < 0.5))


def test_a_failed_audit_is_made_good(anywhere):
    x, y = uniform(anywhere, 2000), uniform(anywhere, 2000)
    executor, state = ams.Executor("d", **marked([[2]], rtol=1e-3)), torch.get_rng_state()
    executor.execute(double, [x], outs=[y])
    stats = executor.stats()
    assert torch.equal(y, 2 * x) and stats.withdrawn == [0] and stats.recomputed > 0
    assert stats.audits == stats.violations > 0 and torch.equal(state, torch.get_rng_state())


def test_gradients_and_inference_mode_do_not_get_in_the_way(anywhere):
    x, y = uniform(anywhere, 50).requires_grad_(), uniform(anywhere, 50)
    two = torch.tensor(2.0, device=anywhere, requires_grad=True)
    executor = ams.Executor("d", **marked([[2]]))
    for mode in (torch.inference_mode, torch.enable_grad, torch.enable_grad):
        with mode():
            executor.execute(lambda ins, _, outs: outs[0].copy_(two * ins[0]), [x], outs=[y])
        assert not y.requires_grad
        close(y, 2 * x + 100 * (x < 0.5))


class Border(TorchFunctionMode):
    """Refuses the ways to the host that are not a copy into a buffer."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("numpy", "cpu", "tolist", "__array__", "__dlpack__"):
            assert args[0].numel() <= 4, name  # the count of each verdict
        return function(*args, **kwargs or {})


def test_only_collected_rows_cross_to_the_host_and_through_pinned_memory(
    device, store, monkeypatch
):
    monkeypatch.setenv("AMS_MEMORY_LOG", "memory.log")
    x, y = uniform(device, 5000) * 0.55, uniform(device, 5000)
    with ams.Executor("d", model=save(linear_model([[2]]))) as executor:
        executor.execute(double, [x], outs=[y])  # the buffers are there after this
        with Border(), torch.device("meta"):  # a tensor that is not put on the device is lost
            executor.execute(double, [x], outs=[y])
    close(y, 2 * x)

    rows, stats = stored_rows(store), executor.stats()
    misses = 2 * int((x >= 0.5).sum())
    assert len(rows) == stats.physics_rows == misses + stats.audits
    assert 0 < stats.audits < 0.15 * stats.rows and not stats.violations
    np.testing.assert_array_equal(rows.outputs, 2 * rows.inputs)
    audited = rows.provenance["reason"] == Reason.ACCEPTED
    assert (audited == (rows.inputs[:, 0] < 0.5)).all() and rows.provenance["drawn"][audited].all()
    handed = [json.loads(line) for line in Path("memory.log").read_text().splitlines()]
    handed = [record for record in handed if record["event"] == "tensor"]
    assert {record["resource"] for record in handed} == {"device", "pinned"}
    crossed = sum(record["bytes"] for record in handed if record["resource"] == "pinned")
    assert crossed == len(rows) * (8 + 8 + 8 + 1)  # an input, a result, a prediction and a verdict


def test_a_models_tensors_go_with_the_executor_and_not_with_the_background_thread(
    device, store_writer, monkeypatch
):
    backends, predict = weakref.WeakSet(), TorchBackend.predict
    monkeypatch.setattr(TorchBackend, "predict", lambda *a: backends.add(a[0]) or predict(*a))
    publish(store_writer, linear_model([[2]]))
    with ams.Executor("d", rtol=1e-3):  # keeps the model on offer
        executor = ams.Executor("d", rtol=1e-3)
        for _ in range(2):
            executor.execute(double, [uniform(device, 9)], outs=[uniform(device, 9)])
        assert len(backends) == 1
        executor.close()
        del executor
        assert not backends


def test_rows_are_collected_without_a_model(anywhere, store):
    state = uniform(anywhere, 30, 2).float()
    before = state.cpu().clone().numpy()
    with ams.Executor("d", rtol=1e-3) as executor:
        executor.execute(lambda _, inouts, __: inouts[0].mul_(2), inouts=[state])
    rows = stored_rows(store)
    np.testing.assert_array_equal([rows.inputs, rows.outputs], [before, 2 * before], strict=True)


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize("kind", [Foreign, Standard])
def test_dlpack(anywhere, kind, with_model):
    x, y, seen = uniform(anywhere, 60)[::3], uniform(anywhere, 20), []

    def physics(ins, inouts, outs):
        seen.extend(map(type, ins + outs))
        torch.from_dlpack(outs[0])[:] = 2 * torch.from_dlpack(ins[0])

    ams.AMSInit()
    terms = marked([[2]]) if with_model else {}
    model = ams.AMSRegisterAbstractModel("d", terms.get("threshold"), terms.get("model"))
    ams.AMSExecute(ams.AMSCreateExecutor(model), physics, [kind(x)], [], [kind(y)])
    ams.AMSFinalize()
    close(y, 2 * x + 100 * with_model * (x < 0.5))
    assert set(seen) in ([{Standard}] if kind is Standard else [{np.ndarray}, {torch.Tensor}])


def test_kinds_may_be_mixed_on_the_host():
    def physics(ins, inouts, outs):
        assert isinstance(ins[0], np.ndarray) and isinstance(outs[0], torch.Tensor)
        outs[0][:] = 7

    y = torch.zeros(2)
    ams.Executor("d", **marked([[0]])).execute(physics, [np.array([0.1, 0.9])], outs=[y])
    assert y.tolist() == [100, 7]


class Sealed:
    def __dlpack__(self, **options):
        return np.broadcast_to(1.0, 3).__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ins": torch.ones(2, 3)}, "ins must be a list of arrays, but is Tensor"),
        ({"ins": [torch.ones(4)]}, "outs[0] has 3 rows, but ins[0] has 4"),
        ({"ins": [torch.tensor(1.0)]}, "ins[0] has shape (), but needs at least 1 row axes"),
        ({"ins": [torch.ones(3, dtype=torch.bfloat16)]}, "bfloat16"),
        ({"ins": [torch.ones(3, dtype=torch.complex64)]}, "ins[0] must hold float32, float64"),
        ({"ins": [torch.ones(3).to_sparse()]}, "layout"),
        ({"ins": [torch.ones(3, device="meta")]}, "ins[0] is a Tensor of torch.float32 that"),
    ],
)
def test_bad_fields(anywhere, fields, message):
    with pytest.raises(ams.AMSError, match=re.escape(message)):
        ams.Executor("d", rtol=1e-3).execute(double, **{"outs": [torch.ones(3)]} | fields)


def test_read_only_memory_is_no_output():
    with pytest.raises(ams.AMSError, match=re.escape("outs[0] is read-only")):
        ams.Executor("d", rtol=1e-3).execute(double, [Sealed()], outs=[Sealed()])


def test_fields_in_two_places(device):
    with pytest.raises(ams.AMSError, match=r"outs\[0\] is on the host, but ins\[0\] is on the dev"):
        ams.Executor("d", rtol=1e-3).execute(double, [uniform(device, 3)], outs=[np.ones(3)])


@pytest.mark.parametrize("row_dims", [1, 2])
def test_the_decorator_returns_tensors(anywhere, row_dims):
    Pair = namedtuple("Pair", "total copy")

    @ams.surrogate("d", **marked([[1, 1, 1], [1, 0, 0]]), row_dims=row_dims)
    def function(x, step, shift):
        assert x.ndim == 1 and x.device.type == anywhere.type and isinstance(shift, torch.Tensor)
        return Pair(x + step + shift, x.float())

    x = uniform(anywhere, *[6, 5][:row_dims])
    shift = torch.tensor(3, device=anywhere)
    close(function(x, 1.0, shift).total, x + 4)
    result = function(x, 2.0, shift + 1)
    close(result.total, x + 6 + 100 * (x < 0.5))
    assert result.copy.dtype == torch.float32 and result.copy.shape == x.shape


def test_the_decorator_follows_the_kind_of_each_call():
    function = ams.surrogate("d", **marked([[2]]))(lambda x: 2 * x)
    for x in [np.full(3, 0.25), torch.full((3,), 0.25, dtype=torch.float64)] * 2:
        assert type(function(x)) is type(x)
    assert function.stats().surrogate_rows == 6


def test_the_decorator_with_dlpack(anywhere):
    function = ams.surrogate("d", **marked([[2]]))(lambda x: Standard(2 * x.tensor))
    x = uniform(anywhere, 9)
    function(Standard(x))
    close(function(Standard(x)).tensor, 2 * x + 100 * (x < 0.5))


def test_the_physics_answers_what_a_surrogate_could_not(anywhere):
    class Fluid:
        factor = torch.tensor(2.0, device=anywhere)

        @ams.surrogate("d", **marked([[2]]))
        def scale(self, x):
            return self.factor * x

    fluid, x = Fluid(), uniform(anywhere, 9).requires_grad_()
    fluid.scale(x.detach())
    fluid.scale(x).sum().backward()
    assert x.grad.tolist() == [2] * 9
    fluid.factor += 1
    close(fluid.scale(x.detach()), 3 * x)

    x, writer = x.detach(), ams.surrogate("e", **marked([[2]]))(lambda x: x.mul_(2))
    before = x.clone()
    close(writer(x), 2 * before)
    assert torch.equal(x, 2 * before) and writer.stats().bypassed == 9


def test_ranks_balance_tensors_on_the_host_and_on_a_device():
    program = f"""
        import torch, ams, ams.executor.array_adapter
        from mpi4py import MPI

        rank, seen = MPI.COMM_WORLD.rank, []
        if rank == 0:
            ams.executor.array_adapter.HOST_DEVICES = ()

        def physics(ins, inouts, outs):
            seen.append(len(inouts[0]))
            inouts[0].mul_(2)

        def balanced(**options):
            x = torch.tensor([[0.25, 1, 2, 3, 4], [0.25]][rank])
            with ams.Executor("d", comm=MPI.COMM_WORLD, balance=True, **options) as executor:
                executor.execute(physics, inouts=[x])
            return x.tolist()

        wanted = [[2, 4, 6, 8], []][rank]
        assert balanced(rtol=1e-3) == [0.5, *wanted]
        assert balanced(model={str(marked([[2]])["model"])!r}, threshold=0.5) == [100.5, *wanted]
        assert seen == [3, 2]
    """
    run([*mpiexec(2), *script(program)], timeout=100)


def test_a_rank_with_numpy_arrays_never_imports_torch():
    program = f"""
        import os, sys, numpy as np, ams
        os.environ.update(AMS_MEMORY_LOG="memory.log", AMS_STORE="store")
        ams.AMSRegisterAllocator("host", "mine", bytearray)
        function = ams.surrogate("d", model={str(save(linear_model([[2]])))!r})(lambda x: 2 * x)
        function(np.linspace(0, 1, 99)), function(np.linspace(0, 1, 99))
        print(function.stats().surrogate_rows > 0, "torch" in sys.modules)
    """
    assert run(script(program)).stdout.split() == ["True", "False"]
