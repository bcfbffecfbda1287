import json
from pathlib import Path

import numpy as np
import pytest

from ams_train.arena import Arena, Plan
from ams_train.soap import State, arena_bytes, descend, random_layers
from pools import Pool, fresh_allocators  # noqa: F401

WIDTHS = [2, 7, 5, 1]


def train(**options):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 2))
    table = np.column_stack([x, np.sin(x.sum(1))]).astype(np.float32)
    layers = random_layers(WIDTHS, random)
    return descend(layers, table, lambda output, y: output - y, 100, 0.02, random, **options)


def test_variables_share_offsets_and_no_two_claims_overlap():
    plan = Plan([(3, 5), (1, 17), (4,)])
    arena = Arena(plan, ["weights", "gradients"])
    for name, flat in arena.flat.items():
        assert not flat.any() and flat.data_ptr() % 64 == 0
        offsets = [(part.data_ptr() - flat.data_ptr()) // 4 for part in arena.parts[name]]
        assert offsets == [claim.offset for claim in plan.claims] == [0, 16, 48]
    for number, part in enumerate(arena.parts["gradients"], start=1):
        part.fill_(number)
    arena.flat["weights"].sub_(arena.flat["gradients"])
    assert [part.unique().tolist() for part in arena.parts["weights"]] == [[-1], [-2], [-3]]


def test_a_descent_allocates_what_was_planned_and_gives_it_back(monkeypatch):
    monkeypatch.setenv("AMS_MEMORY_LOG", "memory.log")
    pool = Pool("pool")
    train()
    assert sum(pool.requests) == arena_bytes(WIDTHS) and not pool.live
    first = json.loads(Path("memory.log").read_text().splitlines()[0])
    assert (first["operation"], first["allocator"]) == ("training: weights", "pool")


def test_a_resumed_descent_ends_where_an_unbroken_one_does():
    states = []

    def keep(state):
        states.append(State(state.step, {name: x.copy() for name, x in state.buffers.items()}))

    whole = train(keep=keep)
    resumed = train(resumed=states[2], keep=keep)
    assert [state.step for state in states] == [0, 32, 64, 96, 64, 96]
    for ours, theirs in zip(resumed, whole, strict=True):
        assert ours.weight == pytest.approx(theirs.weight, abs=0, rel=0)
