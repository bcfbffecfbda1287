"""libams.so in a program that is Python already."""

import ctypes
from ctypes import POINTER, byref, c_double, c_int, c_int64, c_void_p

import numpy as np
import pytest
import torch

import ams
from ams.compiled import device, install
from compilers import marked_model
from support import save

HOST, DEVICE = 0, 1


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int64 * 8) for name in ("shape", "strides")),
        *((name, c_int) for name in ("ndim", "dtype", "location", "pack_column_major")),
    )

    @classmethod
    def of(cls, array, location):
        strides = tuple(stride // 8 for stride in array.strides)
        return cls(array.ctypes.data, array.shape, strides, array.ndim, 1, location, array.ndim - 1)

    def array(self):
        first = np.ctypeslib.as_array((c_double * 1).from_address(self.data))
        strides = [8 * stride for stride in self.strides[: self.ndim]]
        return np.lib.stride_tricks.as_strided(first, self.shape[: self.ndim], strides)


@pytest.fixture(params=[ctypes.CDLL, ctypes.PyDLL], ids=["without the GIL", "with the GIL"])
def library(request):
    loaded = request.param(install.FORTRAN_SOURCE.with_name("libams.so"))
    loaded.AMSGetLastError.restype = ctypes.c_char_p
    assert loaded.AMSInit() == 0
    yield loaded
    assert loaded.AMSFinalize() == 0


def call(library, location, x):
    """Runs an executor that Python has made. Gives the status, y, z and the x that was seen."""
    model = ams.AMSRegisterAbstractModel("d", 0.5, save(marked_model()))
    y, z, seen = np.ones(len(x)), np.zeros((len(x), 2)), []

    @ctypes.CFUNCTYPE(c_int, c_void_p, *3 * (POINTER(Tensor), c_int))
    def physics(_, ins, __, inouts, ___, outs, ____):
        seen.append((ins[0].location, ins[0].strides[:2]))
        outs[0].array()[...] = ins[0].array()[:, 1:]
        inouts[0].array()[...] *= -1
        return 0

    fields = [word for array in (x, y, z) for word in (byref(Tensor.of(array, location)), 1)]
    status = library.AMSCExecute(c_int64(ams.AMSCreateExecutor(model)), physics, None, *fields)
    return status, y, z, seen


@pytest.mark.parametrize("location", [HOST, DEVICE])
def test_handles_are_shared_with_python(library, location, monkeypatch):
    # Torch's CPU device takes the GPU's place, so that the way through torch runs anywhere.
    monkeypatch.setattr(device, "current_device", lambda: torch.device("cpu"))
    x = np.array([[1.0, 2, 3, 0], [0, 1, 1, 0], [1, 4, 5, 0]])[:, :3]
    status, y, z, seen = call(library, location, x)
    assert status == 0, library.AMSGetLastError()
    assert (y.tolist(), z.tolist()) == ([-1, 102, -1], [[2, 3], [105, 100], [4, 5]])
    assert seen == [(location, [1, 2])]


def test_device_tensors_without_a_gpu_are_refused(library, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert call(library, DEVICE, np.ones((2, 3)))[0] == 1
    assert b"torch finds no GPU" in library.AMSGetLastError()
