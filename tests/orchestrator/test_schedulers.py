"""What every scheduler must do, on the real engines."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import ams
from ams_orchestrator.schedulers.interface import (
    JobSpec,
    JobState,
    Resources,
    last_lines,
    new_folder,
)
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.schedulers.slurm_mpi import PmiProtocol, choose_plugin
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind, detect_scheduler
from clusters import CORES
from support import run, script, wait_for

EVERYWHERE = ["local", "flux", "slurm", "sbatch"]


@pytest.fixture(params=EVERYWHERE)
def place(request, enter):
    return JobTarget(SchedulerKind(enter(request.param)))


def spec_of(*command, **changes):
    """The paths have what Slurm or a shell would expand."""
    folder = new_folder(Path("jobs %j 'a'").absolute(), "test")
    return JobSpec(command, folder, Path("logs %j $HOME", folder.name).absolute(), **changes)


def finish(job):
    wait_for(lambda: job.status.state is JobState.ENDED)
    return job.status.code


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_has_its_arguments_environment_directory_outputs_and_exit_code(place, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    code = (
        "import os, sys; e = os.environ; print(sys.argv[1:], e['COLOUR'], e['INHERITED'], "
        "e['OMP_NUM_THREADS'], os.getcwd()); print('oh', file=sys.stderr); sys.exit(3)"
    )
    words, directory = ["$HOME; *", "{{id}}", "%j", "", "-n", "é\n"], Path("work dir").absolute()
    directory.mkdir()
    spec = spec_of(sys.executable, "-c", code, *words, environment={"COLOUR": "red, green"})
    spec = replace(spec, directory=directory, errors=Path("err"), resources=Resources(cores=2))
    spec.output.parent.mkdir()
    spec.output.write_text("before\n")
    assert finish(Job(place.open(), spec)) == 3
    assert spec.output.read_text() == f"before\n{words} red, green yes 2 {directory}\n"
    assert "oh" in Path("err").read_text().splitlines()


def test_several_tasks_are_one_mpi_world(place):
    code = "from mpi4py import MPI; w = MPI.COMM_WORLD; open(f'{w.rank} of {w.size}', 'w')"
    job = Job(place.open(), spec_of(sys.executable, "-c", code, resources=Resources(tasks=2)))
    assert finish(job) == 0, job.log_tail()
    assert Path("0 of 2").exists() and Path("1 of 2").exists()


def test_a_stopped_job_has_time_to_end_and_tells_of_each_event_once(place):
    code = """
        import pathlib, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved", flush=True) or 9))
        pathlib.Path("up").touch()
        time.sleep(100)
    """
    job, events = Job(place.open(), spec_of(*script(code))), []

    def reached(state):
        events.extend(event.state for event in [job.status_change()] if event)
        return state in events

    wait_for(lambda: reached(JobState.RUNNING) and Path("up").exists())
    job.stop()
    wait_for(lambda: reached(JobState.ENDED))
    assert events[-2:] == [JobState.RUNNING, JobState.ENDED] and job.status_change() is None
    assert job.status.code == 9 and "saved" in job.log_tail()


def test_cancelling_ends_a_job_that_will_not_stop_and_its_children(place):
    spec = spec_of("sh", "-c", "trap '' TERM; sleep 100 & echo $! > pid; wait")
    job = Job(place.open(), spec)
    child = psutil.Process(int(wait_for(lambda: last_lines(Path("pid")))))
    job.close()
    assert job.status.code and not spec.folder.exists()
    wait_for(lambda: gone(child), 20)


def test_a_job_is_found_again_after_its_submitter_is_killed(place):
    spec = spec_of("sh", "-c", "echo once; until [ -e go ]; do sleep 0.05; done; exit 5")
    submitter = f"""
        import os
        from pathlib import PosixPath
        from ams_orchestrator.schedulers.interface import JobSpec, Resources
        from ams_orchestrator.schedulers.target import SchedulerKind, JobTarget

        JobTarget(SchedulerKind("{place.backend}")).open(outlive=True).submit({spec!r})
        os.kill(os.getpid(), 9)
    """
    assert place.open().find(spec.folder) is None
    run(script(submitter), -9)
    wait_for(lambda: last_lines(spec.output))
    job = Job(place.open(), spec, place.open().find(spec.folder))
    assert job.status.code is None
    Path("go").touch()
    assert finish(job) == 5 == finish(Job(place.open(), spec, place.open().find(spec.folder)))
    assert spec.output.read_text().count("once") == 1


def test_a_time_limit_ends_a_job(place):
    job = Job(place.open(), spec_of("sleep", "100", resources=Resources(seconds=0.5)))
    if place.backend is SchedulerKind.SLURM:  # which counts in minutes: too long to wait for
        listing = ["squeue", "-h", "-o%j %l", *["--steps"] * ("SLURM_JOB_ID" in os.environ)]
        wait_for(lambda: f"{job.spec.folder.name} 1:00" in run(listing).stdout)
        job.close()
    else:
        assert finish(job) > 128 and job.status.reason == "time limit"


def test_a_missing_program_or_directory_is_an_error(place):
    scheduler = place.open()
    with pytest.raises(ams.AMSError, match="cannot start no-such-program: not found"):
        scheduler.submit(spec_of("no-such-program"))
    with pytest.raises(ams.AMSError, match="nowhere does not exist"):
        scheduler.submit(spec_of("true", directory=Path("nowhere")))


@pytest.mark.parametrize("where", EVERYWHERE[1:])
def test_a_job_that_can_never_start_ends(enter, where):
    scheduler = JobTarget(SchedulerKind(enter(where))).open()
    job = Job(scheduler, spec_of("true", resources=Resources(nodes=9, tasks=9)))
    assert finish(job) and (job.status.reason or job.log_tail())


def test_a_flux_instance_is_detected(enter):
    enter("flux")
    allocation = JobTarget(detect_scheduler()).open().allocation()
    cores = int(run(["flux", "resource", "list", "-sall", "-no{ncores}"]).stdout)
    assert [(n.name, 4 * n.cores, n.here) for n in allocation.nodes] == [
        (rank, cores, True) for rank in "0123"
    ]
    assert allocation.seconds_left is None


def test_a_slurm_allocation_is_detected(enter):
    assert detect_scheduler() is SchedulerKind.LOCAL
    enter("slurm")
    allocation = JobTarget(detect_scheduler()).open().allocation()
    assert [(node.cores, node.here) for node in allocation.nodes] == [(4, True)]
    assert 1700 < allocation.seconds_left <= 1800


@pytest.mark.parametrize("where", ["flux", "slurm"])
def test_a_shared_job_starts_though_all_cores_are_taken(enter, where):
    place = JobTarget(SchedulerKind(enter(where)))
    cores = sum(node.cores for node in place.open().allocation().nodes)
    taker = Job(place.open(), spec_of("sleep", "100", resources=Resources(tasks=cores)))
    wait_for(lambda: taker.status.state is JobState.RUNNING)
    waiting = Job(place.open(), spec_of("true"))
    assert finish(Job(replace(place, shared=True).open(), spec_of("true"))) == 0
    assert waiting.status.state is JobState.QUEUED
    waiting.stop()
    assert finish(waiting)
    taker.close()


def test_a_queued_batch_job_that_is_closed_has_ended(enter):
    enter("sbatch")
    scheduler, whole = JobTarget(SchedulerKind.SLURM).open(), Resources(tasks=CORES)
    jobs = [Job(scheduler, spec_of("sleep", "100", resources=whole)) for _ in range(2)]
    for job in reversed(jobs):
        assert job.status.code is None
        job.close()
    assert all(job.status.code for job in jobs) and "PD" not in run(["squeue", "-ho%t"]).stdout


def test_a_batch_job_that_succeeds_is_not_lost_to_a_cache_of_missing_files(enter, monkeypatch):
    """NFS goes on saying that a file is missing until its folder is read again."""
    enter("sbatch")
    missing, readlink, iterdir = set(), Path.readlink, Path.iterdir

    def cached_readlink(path):
        if path in missing or not path.is_symlink():
            missing.add(path)
            raise FileNotFoundError(path)
        return readlink(path)

    def refreshing_iterdir(folder):
        missing.difference_update({path for path in missing if path.parent == folder})
        return iterdir(folder)

    monkeypatch.setattr(Path, "readlink", cached_readlink)
    monkeypatch.setattr(Path, "iterdir", refreshing_iterdir)
    spec = spec_of("sh", "-c", "until [ -e go ]; do sleep 0.05; done")
    job = Job(JobTarget(SchedulerKind.SLURM).open(), spec)
    wait_for(lambda: job.status.state is JobState.RUNNING)
    Path("go").touch()
    assert finish(job) == 0


def test_under_flux_a_task_may_end_long_before_the_others(enter):
    enter("flux")
    job = Job(JobTarget(SchedulerKind.FLUX).open(), spec_of("true", resources=Resources(tasks=2)))
    request = json.loads(run(["flux", "job", "info", job.id, "jobspec"]).stdout)
    assert request["attributes"]["system"]["shell"]["options"]["exit-timeout"] == "none"
    assert finish(job) == 0


@pytest.mark.parametrize("where", ["flux", "slurm"])
def test_a_task_that_fails_ends_the_others(enter, where):
    line = '[ "${FLUX_TASK_RANK:-$SLURM_PROCID}" = 0 ] && exit 3; exec sleep 1000'
    spec = spec_of("sh", "-c", line, resources=Resources(tasks=2))
    assert finish(Job(JobTarget(SchedulerKind(enter(where))).open(), spec))


@pytest.mark.parametrize(
    ("needed", "default", "available", "chosen"),
    [
        (PmiProtocol.PMIX, "none", ["pmi2", "pmix"], "pmix"),
        (PmiProtocol.PMIX, "pmi2", ["pmi2", "pmix"], "pmix"),
        (PmiProtocol.PMIX, "pmix_v4", ["pmi2", "pmix"], None),
        (PmiProtocol.PMIX, "pmi2", ["pmi2"], None),
        (PmiProtocol.PMI2, "pmix", ["pmi2", "pmix"], "pmi2"),
        (PmiProtocol.PMI2, "cray_shasta", ["pmi2", "cray_shasta"], None),
        (None, "none", ["pmi2", "pmix"], "pmi2"),
        (None, "pmix", ["pmi2", "pmix"], None),
    ],
)
def test_the_sites_mpi_plugin_stays_unless_the_program_needs_another(
    needed, default, available, chosen
):
    assert choose_plugin(needed, default, available) == chosen
