"""Every place that a tensor's call can run in."""

import pytest
import torch

from ams.executor import array_adapter

_DEVICES = ["cpu as a device", *["cuda"] * torch.cuda.is_available()]


def _open(name, monkeypatch):
    if name == "cpu as a device":
        monkeypatch.setattr(array_adapter, "HOST_DEVICES", frozenset())
    return torch.device(name.split()[0])


@pytest.fixture(params=["cpu", *_DEVICES])
def anywhere(request, monkeypatch):
    return _open(request.param, monkeypatch)


@pytest.fixture(params=_DEVICES)
def device(request, monkeypatch):
    """Tensors there take the device path."""
    return _open(request.param, monkeypatch)
