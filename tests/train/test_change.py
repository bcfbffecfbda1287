"""A change of physics, through the store and the promotion."""

import numpy as np

import ams
from ams.store.training import TrainingRequest, round_folder
from ams_orchestrator.promotion import finish_round
from ams_train.job import TrainingRound
from support import commit, rows_of


def test_rows_from_before_a_change_in_one_region_leave_the_training_set(store_writer):
    def physics(x, changed):
        return (2 + np.sin(x.sum(axis=1))) * (1 + 0.05 * changed * (x[:, 0] > 0.9))

    for changed, x in enumerate(np.random.default_rng(0).random((2, 5000, 2))):
        commit(store_writer, rows_of(x, physics(x, changed), first_call=100 * changed))
        tolerance, folder = store_writer.domain("d").tolerance, round_folder(store_writer.root)
        request = TrainingRequest(domain="d", tolerance=tolerance, folder=folder, effort=0.5)
        finish_round(store_writer, request, TrainingRound(store_writer, request).train())
    inputs, outputs = ams.Store(store_writer.root).read("d", "data")
    assert len(inputs) > 4000
    np.testing.assert_allclose(outputs[:, 0], physics(inputs, True))
