"""The trainer's estimate, on its way into the request for a job."""

import threading
from contextlib import suppress
from queue import SimpleQueue

import numpy as np

from ams.store.training import TrainingRequest, TrainingResult, round_folder
from ams_orchestrator.config import OrchestratorConfig
from ams_orchestrator.orchestrator import ControlEvents, Orchestrator
from ams_orchestrator.promotion import finish_round
from ams_orchestrator.schedulers.interface import JobSpec, JobState, Resources, new_folder
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.schedulers.local import LocalScheduler
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind
from ams_orchestrator.steps import ResourceBudget
from support import commit, rows_of, wait_for


class Submitted(Exception):
    pass


def test_the_next_trainer_asks_for_what_the_last_estimated(store_writer):
    x, asked = np.random.default_rng(0).random((4000, 2)), []
    commit(store_writer, rows_of(x, x), rtol=1e-2)
    for memory in (3 << 29, None):
        tolerance, folder = store_writer.domain("d").tolerance, round_folder(store_writer.root)
        request = TrainingRequest(domain="d", tolerance=tolerance, folder=folder)
        finish_round(store_writer, request, TrainingResult(through=1, seconds=1, memory=memory))
    commit(store_writer, rows_of(x, x))

    class Watching(LocalScheduler):
        def submit(self, spec):
            asked.append(spec.resources.memory)
            raise Submitted

    prompts = ControlEvents(*(threading.Event() for _ in range(3)), SimpleQueue())
    with suppress(Submitted):
        Orchestrator(store_writer, Watching(), None, OrchestratorConfig(ResourceBudget(1))).run(
            prompts
        )
    assert asked == [3 << 29]


def test_a_site_that_does_not_count_memory_still_runs_the_job(enter, tmp_path):
    scheduler = JobTarget(SchedulerKind(enter("sbatch"))).open()
    folder, resources = new_folder(tmp_path, "test"), Resources(memory=3 << 29)
    job = Job(scheduler, JobSpec(("true",), folder, tmp_path / "log", resources=resources))
    wait_for(lambda: job.status.state is JobState.ENDED)
    assert job.status.code == 0
