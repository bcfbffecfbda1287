import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ams_train.buffers import BufferLayout, ParameterBuffers
from ams_train.soap import optimize, optimizer_bytes, random_layers
from pools import Pool, fresh_allocators  # noqa: F401

WIDTHS = [2, 7, 5, 1]


def train(**options):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 2))
    table = np.column_stack([x, np.sin(x.sum(1)), np.ones(500)]).astype(np.float32)
    layers = random_layers(WIDTHS, random)
    return optimize(layers, table, 100, 0.02, random, **options)


def test_variables_share_offsets_and_no_two_slots_overlap():
    layout = BufferLayout([(3, 5), (1, 17), (4, 1)])
    buffers = ParameterBuffers(layout, ["weights", "gradients"])
    for name, flat in buffers.flat.items():
        assert not flat.any() and flat.ctypes.data % 64 == 0
        offsets = [(part.ctypes.data - flat.ctypes.data) // 4 for part in buffers.parts[name]]
        assert offsets == [slot.offset for slot in layout.slots] == [0, 48, 80]
    for number, part in enumerate(buffers.parts["gradients"], start=1):
        part.fill(number)
    buffers.flat["weights"] -= buffers.flat["gradients"]
    assert [np.unique(part).tolist() for part in buffers.parts["weights"]] == [[-1], [-2], [-3]]


def test_a_descent_allocates_what_was_planned_and_gives_it_back(monkeypatch):
    monkeypatch.setenv("AMS_MEMORY_LOG", "memory.log")
    pool = Pool("pool")
    train()
    assert sum(pool.requests) == optimizer_bytes(WIDTHS) and not pool.live
    first = json.loads(Path("memory.log").read_text().splitlines()[0])
    assert (first["operation"], first["allocator"]) == ("training: weights", "pool")


def test_a_resumed_descent_ends_where_an_unbroken_one_does():
    states = []

    def keep(state):
        states.append(replace(state, buffers={k: x.copy() for k, x in state.buffers.items()}))

    whole = train(on_progress=keep)
    steps = [state.step for state in states]
    resumed = train(resumed=states[9], on_progress=keep)
    assert [state.step for state in states] == steps + steps[9:] and steps[9] > 30
    for ours, theirs in zip(resumed, whole, strict=True):
        assert ours.weight == pytest.approx(theirs.weight, abs=0, rel=0)
