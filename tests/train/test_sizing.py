"""The parts and sizes that the trainer chooses for what the physics costs."""

from dataclasses import replace

import numpy as np
import pytest

from ams.data.schema import Schema
from ams.model.card import Card, TrainingRecord
from ams_train.sizing import (
    MAX_TRAINING_VALUES,
    Architecture,
    TrainingBudget,
    affordable_steps,
    choose_architecture,
    max_training_rows,
    torch_device,
)
from models import random_refined

WIDE = Schema.of_columns(54, 54)


@pytest.mark.parametrize(
    ("seconds", "inputs", "members"),
    [
        (2e-6, "hard", 1),
        (4e-5, "drifting", 1),
        (4e-5, "hard", 2),
        (2e-3, "drifting", 2),
        (2e-3, "steady", 1),
    ],
)
def test_cheap_physics_and_steady_inputs_keep_a_cheap_model(seconds, inputs, members):
    kind = {"hard": inputs == "hard", "drifting": inputs == "drifting"}
    design = choose_architecture(
        Schema.of_columns(8, 8), None, 5000, TrainingBudget(seconds), **kind
    )
    assert design.members == members and bool(design.neighbours) == (members == 2)
    assert members == 1 or design.row_seconds < 0.1 * seconds


@pytest.mark.parametrize(
    ("columns", "seconds", "stencil"),
    [(54, 4e-5, 1), (8, 4e-5, 8), (8, 1e-2, 16), (54, 3e-4, 16), (54, 3e-3, 32), (54, 0, 32)],
)
def test_the_stencil_grows_with_the_cost_and_the_inputs(columns, seconds, stencil):
    schema, budget = Schema.of_columns(columns, columns), TrainingBudget(seconds)
    design = choose_architecture(schema, None, 5000, budget, hard=True)
    assert (design.members, design.stencil) == (2, stencil)


def test_rows_follow_the_cost_up_to_a_bound_on_memory():
    assert max_training_rows(WIDE, 1e-6) == 20_000 < max_training_rows(WIDE, 1e-4)
    assert 1080 * max_training_rows(Schema.of_columns(540, 540), 10) <= MAX_TRAINING_VALUES


@pytest.mark.parametrize(
    ("underfit", "seconds", "width"), [(True, 1e-2, 192), (True, 2e-4, 128), (False, 1e-2, 128)]
)
def test_a_network_that_underfits_grows_if_the_physics_pays_for_it(underfit, seconds, width):
    model = random_refined(np.random.default_rng(0), 54, [128] * 4, 54, ensemble=True)
    parent = replace(model, card=Card(training=TrainingRecord(0, 0, 1.0, underfit)))
    assert (
        choose_architecture(WIDE, parent, 100_000, TrainingBudget(seconds), hard=True).widths[1]
        == width
    )


def test_cores_and_gpus_buy_more_steps():
    small, large = (Architecture((54, *[width] * 4, 54), 2) for width in (64, 512))
    budgets = [
        TrainingBudget(1e-2),
        TrainingBudget(1e-2, cores=2),
        TrainingBudget(1e-2, cores=16),
        TrainingBudget(1e-2, gpus=1),
    ]
    assert [torch_device(small, each) for each in budgets] == [None, None, None, "cuda"]
    assert [torch_device(large, each) for each in budgets] == [None, None, "cpu", "cuda"]
    steps = [affordable_steps(large, 50_000, each) for each in budgets]
    assert steps == sorted(set(steps))
