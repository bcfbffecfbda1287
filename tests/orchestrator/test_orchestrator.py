import subprocess
from contextlib import contextmanager

import numpy as np

import ams
from ams.store.training import Metrics, TrainingRequest, TrainingResult, round_folder
from ams_orchestrator.lease import orchestrator_lease
from ams_orchestrator.promotion import finish_round, read_progress
from support import AMS, ams_command, commit, drain, linear_model, publish, rows_of, wait_for


@contextmanager
def orchestrator():
    with subprocess.Popen([*AMS, "orchestrate"]) as process:
        try:
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


def test_each_domain_gets_a_model_and_a_restart_repeats_nothing(store_writer):
    x = np.random.default_rng(0).random((4000, 2))
    for name in ("a", "b"):
        commit(store_writer, rows_of(x, 1 + x.prod(axis=1)), name)
    commit(store_writer, rows_of(x[:100], x[:100]), "too few")
    ams_command("orchestrate", "--until-trained")
    assert [store_writer.model_in_use(name).card.version for name in ("a", "b")] == [1, 1]
    progress = read_progress(store_writer)
    ams_command("orchestrate", "--until-trained")
    assert read_progress(store_writer) == progress and set(progress) == {"a", "b"}


def test_a_model_that_fails_on_one_rank_is_withdrawn_from_all(store_writer):
    publish(store_writer, linear_model([[2]], 1))
    with ams.Executor("d", rtol=1e-3) as executor:
        executor.execute(lambda _, __, outs: outs[0].fill(9), [np.zeros(99)], outs=[np.empty(99)])
    drain(store_writer.root)
    assert store_writer.model_in_use("d")
    with orchestrator():
        wait_for(lambda: store_writer.model_in_use("d") is None)


def test_a_model_that_is_no_better_is_not_published(store_writer):
    model = linear_model([[2]])
    path = publish(store_writer, model).path

    def outcome(answered):
        ours, theirs = (
            Metrics(rows=300, answered=n, violations=0, error=0) for n in (answered, 250)
        )
        result = TrainingResult(
            through=1, seconds=1, trained=True, model=path, candidate=ours, incumbent=theirs
        )
        request = TrainingRequest(
            domain="d", tolerance=model.tolerance, folder=round_folder(store_writer.root)
        )
        for _ in range(2):  # as after a crash
            finish_round(store_writer, request, result)
        return store_writer.model_in_use("d").card.version, read_progress(store_writer)[
            "d"
        ].setbacks

    assert [outcome(240), outcome(260)] == [(1, 1), (2, 0)]


def test_a_store_has_one_orchestrator(store_writer):
    with orchestrator_lease(store_writer):
        assert "another orchestrator" in ams_command("orchestrate", code=1).stderr


def test_a_last_round_replaces_a_model_whose_publication_is_damaged(store_writer):
    x = np.random.default_rng(0).random((8000, 2))
    commit(store_writer, rows_of(x[:4000], 1 + x[:4000].prod(axis=1)))
    ams_command("orchestrate", "--until-trained")
    next(store_writer.root.glob("exchange/published/*/*")).write_bytes(b"damaged")
    commit(store_writer, rows_of(x[4000:], 1 + x[4000:].prod(axis=1), first_call=100))
    ams_command("orchestrate", "--until-trained")
    assert store_writer.model_in_use("d").card.version == 2
