import ctypes
import os
import re

import numpy as np
import pytest
import torch

import ams
from ams.compat.allocators import (
    AMSGetAllocatorName,
    AMSListAllocators,
    AMSRegisterAllocator,
    AMSResourceType,
    AMSSetAllocator,
)
from ams.memory.allocators import Resource
from ams.memory.buffer import Buffer
from pools import Pool, fresh_allocators  # noqa: F401

HOST, CPU = AMSResourceType.AMS_HOST, torch.device("cpu")


def refused(message):
    return pytest.raises(ams.AMSError, match=re.escape(message))


def test_each_resource_has_an_allocator_of_its_own():
    assert [AMSListAllocators(kind) for kind in AMSResourceType] == [
        ["HOST"],
        ["DEVICE"],
        ["PINNED"],
    ]
    Pool("pool", "pinned")
    assert [AMSGetAllocatorName(number) for number in range(3)] == ["HOST", "DEVICE", "pool"]


def test_priority_decides_until_a_name_is_chosen():
    for name, priority in [("high", 5), ("low", -1), ("middle", 2), ("later", 2)]:
        Pool(name, priority=priority)
    assert AMSListAllocators(HOST) == ["high", "later", "middle", "HOST", "low"]
    assert AMSGetAllocatorName(HOST) == "high"
    AMSSetAllocator(HOST, "low")
    Pool("highest", priority=9)
    assert AMSGetAllocatorName(HOST) == "low"
    AMSSetAllocator(HOST, None)
    assert AMSGetAllocatorName(HOST) == "highest"


def test_priority_decides_between_registrations_of_one_name():
    pools = [Pool("pool", priority=priority) for priority in (1, 3, 2)]
    Buffer(Resource.HOST, 64, "test")
    assert [pool.requests for pool in pools] == [[], [64], []]
    assert AMSListAllocators(HOST) == ["pool", "HOST"]


@pytest.mark.parametrize(("resource", "device"), [(Resource.HOST, None), (Resource.DEVICE, CPU)])
def test_a_buffer_goes_back_to_its_maker_after_its_last_view(resource, device):
    first = Pool("first", resource)
    buffer = Buffer(resource, 64, "test", device=device)
    second = Pool("second", resource)
    view = buffer.bytes[8:][8:]
    view[0] = 7
    (address,) = first.live
    buffer.release()
    assert list(first.live) == [address] and ctypes.string_at(address + 16, 1) == b"\7"
    del view
    assert not first.live and not second.requests


@pytest.mark.parametrize("make", [bytearray, np.zeros, torch.zeros])
def test_an_allocator_may_return_an_array_and_gets_it_back(make):
    made, freed = make(64), []
    AMSRegisterAllocator(HOST, "arrays", lambda _: made, freed.append)
    buffer = Buffer(Resource.HOST, 64, "test")
    buffer.bytes[:] = 63
    buffer.release()
    assert made[0] != 0 and len(freed) == 1 and freed[0] is made


def test_a_slice_of_a_device_pool_is_freed_while_the_pool_lives():
    pool, freed = torch.zeros(256, dtype=torch.uint8), []
    AMSRegisterAllocator("device", "slices", lambda nbytes: pool[64:][:nbytes], freed.append)
    buffer = Buffer(Resource.DEVICE, 16, "test", device=CPU)
    buffer.bytes.fill_(1)
    buffer.release()
    assert pool.nonzero().ravel().tolist() == list(range(64, 80)) and len(freed) == 1


@pytest.mark.parametrize(
    ("allocate", "problem", "frees"),
    [
        (lambda _: 0, "a null pointer", 0),
        (lambda _: None, "a null pointer", 0),
        (lambda _: ctypes.c_void_p(), "a null pointer", 0),
        (lambda _: 1 / 0, "division by zero", 0),
        (lambda nbytes: bytearray(nbytes - 8), "it returned only 56", 1),
        (bytes, "read-only", 1),
        (lambda nbytes: np.empty(nbytes + 1, np.uint8)[1:], "is not a multiple of 8", 1),
    ],
)
def test_unusable_memory_is_an_error(allocate, problem, frees):
    freed = []
    AMSRegisterAllocator(HOST, "poor", allocate, freed.append)
    with pytest.raises(ams.AMSError, match=f"allocator poor gave no 64 bytes for x: .*{problem}"):
        Buffer(Resource.HOST, 64, "x")
    assert len(freed) == frees


def test_a_free_that_raises_is_logged(caplog):
    AMSRegisterAllocator(HOST, "poor", bytearray, lambda _: 1 / 0)
    Buffer(Resource.HOST, 64, "x").release()
    assert "the allocator poor failed to free" in caplog.text


def test_a_forked_process_does_not_free_its_parents_buffer(monkeypatch):
    pool = Pool("pool")
    buffer = Buffer(Resource.HOST, 64, "x")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    buffer.release()
    assert len(pool.live) == 1


def test_bad_arguments():
    with refused("no host allocator named 'umpire'; there are HOST"):
        AMSSetAllocator(HOST, "umpire")
    with refused("a resource is AMS_HOST, AMS_DEVICE or AMS_PINNED, but got 3"):
        AMSGetAllocatorName(3)
    with refused("name must be printable text"):
        AMSRegisterAllocator(HOST, "", bytearray)
    with refused("allocate and free must be callable"):
        AMSRegisterAllocator(HOST, "x", bytearray, 5)
    with refused("priority must be an integer"):
        AMSRegisterAllocator(HOST, "x", bytearray, priority="high")
    assert AMSListAllocators(HOST) == ["HOST"]
