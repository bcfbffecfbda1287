"""What differs on a device, shown with the CPU in its place. The model adds 100 to the truth."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import ams
from ams.tensors import dlpack
from devices import device  # noqa: F401
from support import linear_model, run, save, script

# ruff: noqa: F811

X = np.array([0.25, 0.75, 0.125, 0.0])
ANSWERS = (2 * X + 100 * (X < 0.5)).tolist()


def marked():
    return {"model": save(linear_model([[2]], 100)), "threshold": 0.5}


def double(ins, inouts, outs):
    outs[0][...] = 2 * ins[0]


class Exported:
    """A NumPy array's memory, said to be on a device of some DLPack type."""

    def __init__(self, array, device_type=1):
        self.array, self.device_type, self.shape = array, device_type, array.shape

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        name = dlpack._capsule_name(capsule)
        address = dlpack._capsule_pointer(capsule, name) + 32 * name.endswith(b"versioned")
        dlpack._DLTensor.from_address(address).device_type = self.device_type
        return capsule


class Watch(TorchFunctionMode):
    """Calls `note` with the name of each operation of torch."""

    def __init__(self, note):
        super().__init__()
        self.note = note

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.note(getattr(function, "__name__", ""))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("style", ["executor", "decorator", "correct"])
def test_queued_work_is_finished_before_the_users_code_runs(device, monkeypatch, style):
    queued, found = [], []
    monkeypatch.setattr("ams.tensors.device.finish_work", lambda _: queued.clear())

    def user(x):
        found.append({"__setitem__", "__getitem__", "clone"}.intersection(queued))
        return 2 * x

    x = torch.tensor(X, device=device)
    function = ams.surrogate("d", **marked())(user)
    hook = (lambda ins, _: user(*ins)) if style == "correct" else None
    executor = ams.Executor("d", **marked(), correct=hook)
    physics = double if hook else lambda ins, _, outs: outs[0].copy_(user(*ins))
    with Watch(queued.append):
        for _ in range(2):
            function(x) if style == "decorator" else executor.execute(physics, [x], outs=[x + 0])
    assert found == [set(), set()]


def test_a_negative_stride_does_not_abort_the_process():
    program = """
        import numpy as np, pytest, ams, ams.executor.array_adapter
        ams.executor.array_adapter.HOST_DEVICES = ()

        class Reversed:
            array = np.arange(6.0).reshape(3, 2)[:, ::-1]
            __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        with pytest.raises(ams.AMSError, match="ins.0. has a negative stride"):
            ams.Executor("d", rtol=1e-3).execute(print, [Reversed()], outs=[np.ones(3)])
        print(ams.surrogate("d", rtol=1e-3)(lambda x: x.array[:, 0])(Reversed()))
    """
    done = run(script(program))
    assert done.stdout == "[1. 3. 5.]\n" and "since x has a negative stride" in done.stderr


def test_read_only_memory_is_an_input_but_no_output(device):
    sealed, y = Exported(np.broadcast_to(X, 4)), Exported(np.zeros(4))
    executor = ams.Executor("d", **marked())
    executor.execute(double, [sealed], outs=[y])
    assert y.array.tolist() == ANSWERS
    with pytest.raises(ams.AMSError, match=r"outs\[0\] is read-only"):
        executor.execute(double, [y], outs=[sealed])


def test_managed_memory_is_read_on_the_host_where_torch_has_no_cuda(monkeypatch):
    class DeviceOnly(Exported):
        @staticmethod
        def from_dlpack(array):
            raise TypeError("CPU arrays cannot be imported")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    y, executor = Exported(np.zeros(4), 13), ams.Executor("d", **marked())
    executor.execute(double, [Exported(X, 13)], outs=[y])
    assert y.array.tolist() == ANSWERS
    with pytest.raises(ams.AMSError, match=r"is in managed memory.*install a torch with CUDA"):
        executor.execute(double, [DeviceOnly(X, 13)], outs=[y])


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}])
def test_managed_memory_reaches_torch_as_cuda_memory(options):
    checked = dlpack.CheckedArray(Exported(X, 13))
    capsule = checked.__dlpack__(**options)
    address = dlpack._capsule_pointer(capsule, dlpack._capsule_name(capsule)) + 32 * bool(options)
    tensor = dlpack._DLTensor.from_address(address)
    assert checked.__dlpack_device__() == (2, 0)
    assert (tensor.data, tensor.device_type, tensor.shape[0]) == (X.ctypes.data, 2, 4)


@pytest.mark.parametrize("switch", ["by name", "allow_tf32", "for all back ends"])
def test_a_model_runs_at_full_precision_and_the_physics_at_the_users(device, switch):
    backends, seen = torch.backends, []

    def precisions():
        return backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision

    x, executor = torch.tensor(X, device=device), ams.Executor("d", **marked())
    try:
        if switch == "by name":
            torch.set_float32_matmul_precision("medium")
        elif switch == "allow_tf32":
            backends.cuda.matmul.allow_tf32 = True
        else:
            backends.fp32_precision = "tf32"
        chosen = precisions()
        with Watch(lambda name: name == "linear" and seen.append(precisions())):
            executor.execute(lambda *_: seen.append(precisions()), [x], outs=[x + 0])
        assert chosen[0] == "tf32" and seen[-1] == precisions() == chosen
        assert seen[:-1] and all(set(pair) <= {"ieee", "none"} for pair in seen[:-1])
    finally:
        torch.set_float32_matmul_precision("highest")
        for owner in (backends, backends.cuda.matmul, backends.mkldnn.matmul):
            owner.fp32_precision = "none"


def test_autograd_follows_a_grid():
    function = ams.surrogate("d", **marked(), row_dims=2)(lambda x: 2 * x)
    x = torch.zeros(2, 3, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == [[2] * 3] * 2
