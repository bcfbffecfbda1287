from dataclasses import replace

import numpy as np
import pytest

from ams.model.card import Card, TrainingRecord
from ams_train.radius import choose_radius
from models import constant_members
from support import rows_of

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.uniform(0, 4, (2000, 4))
# The parent answers 0, so these outputs are also its errors.
SMOOTH, SCATTERED = np.sin(INPUTS[:, 0] / 2), RANDOM.normal(0, 0.5, 2000)


def chosen(errors, radius, trained_on=1000):
    rows = rows_of(INPUTS, errors)
    record = TrainingRecord(0, int(rows.provenance["call"][trained_on - 1]), 1.0, False)
    parent = constant_members([0], [0], n_in=4, neighbours=1024, radius=radius)
    parent = replace(parent, card=Card(training=record))
    return choose_radius(parent, rows[::-1], parent.tolerance)


@pytest.mark.parametrize(("radius", "expected"), [(0.25, 0.5), (0.5, 1), (1, 1)])
def test_it_grows_while_neighbours_share_their_errors(radius, expected):
    assert chosen(SMOOTH, radius) == expected


@pytest.mark.parametrize(("radius", "expected"), [(1, 0.5), (0.25, 0.125), (0.125, 0.125)])
def test_it_shrinks_while_they_do_not(radius, expected):
    assert chosen(SCATTERED, radius) == expected


def test_it_stays_without_enough_rows_that_the_parent_has_not_seen():
    assert chosen(SCATTERED, 1, trained_on=1900) == 1
