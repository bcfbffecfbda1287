"""What every scheduler must do."""

import sys

import psutil
import pytest

import ams
from ams_orchestrator.schedulers.interface import JobSpec, last_lines
from ams_orchestrator.schedulers.local import LocalScheduler
from support import wait_for


@pytest.fixture(params=[LocalScheduler])
def scheduler(request):
    return request.param()


def finish(scheduler, job):
    wait_for(lambda: scheduler.exit_code(job) is not None)
    return scheduler.exit_code(job)


def test_a_job_has_its_arguments_environment_output_and_exit_code(scheduler, tmp_path):
    code = "import os, sys; print(sys.argv[1], os.environ['COLOUR']); sys.exit(3)"
    command, output = (sys.executable, "-c", code, "$HOME; *"), tmp_path / "logs" / "out"
    assert finish(scheduler, scheduler.submit(JobSpec(command, output, 1, {"COLOUR": "red"}))) == 3
    assert last_lines(output) == "$HOME; * red"


@pytest.mark.parametrize(("how", "code"), [("stop", 143), ("cancel", 137)])
def test_ending_a_job_ends_its_children(scheduler, tmp_path, how, code):
    output = tmp_path / "out"
    job = scheduler.submit(JobSpec(("sh", "-c", "sleep 100 & echo $!; wait"), output))
    child = psutil.Process(int(wait_for(lambda: last_lines(output))))
    assert scheduler.exit_code(job) is None
    getattr(scheduler, how)(job)
    assert finish(scheduler, job) == code

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(gone)


def test_a_missing_program_is_an_error(scheduler, tmp_path):
    with pytest.raises(ams.AMSError, match="cannot start no-such-program"):
        scheduler.submit(JobSpec(("no-such-program",), tmp_path / "out"))
