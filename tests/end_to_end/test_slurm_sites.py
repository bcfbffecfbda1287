"""Slurm with the settings that sites have: whole cores, hidden partitions, arrays and Open MPI."""

import json
import os
import re
import shlex
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest

import servers
from clusters import Batch
from support import AMS, ROOT, run, script, wait_for

DEPLOY = shlex.join([*AMS, "deploy", "flow.json"])
WHERE = ["sh", "-c", 'echo $SLURMD_NODENAME > "task-$SLURM_PROCID"']
HELLO = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("world of %d\\n", size);
    return MPI_Finalize();
}
"""
PYTHON_HELLO = """
    import numpy as np, ams
    from mpi4py import MPI
    ams.surrogate("d", rtol=0.1)(abs)(np.ones(3))
    print("world of", MPI.COMM_WORLD.size)
"""


def workflow(job, **keys):
    keys = {"domains": {"d": {"rtol": 1e-3}}, "mode": "off", "queue_limit": 20} | keys
    Path("flow.json").write_text(json.dumps({"jobs": [{"name": "sim"} | job]} | keys))


def sbatch(host, *options, code=0):
    """Runs `ams deploy` as a batch job, and returns what it printed."""
    assert Batch(host, DEPLOY, *options).wait() == code
    return Path("log").read_text()


def printed():
    return Path("ams-store/logs/sim.out").read_text()


def task_hosts():
    return sorted(path.read_text().strip() for path in Path().glob("task-*"))


@pytest.mark.parametrize("program", ["compiled", "wrapped", "script", "mpi4py", "mpich"])
def test_each_mpi_gets_the_plugin_that_makes_one_world(nodes, program):
    open_mpi = servers.open_mpi()
    Path("hello.c").write_text(HELLO)
    run(["mpicc.openmpi", "hello.c", "-o", "hello"])
    Path("mpi").mkdir()  # as after `module load`
    Path("mpi/mpiexec").symlink_to(shutil.which("mpiexec.openmpi"))
    job = {
        "compiled": {"command": ["./hello"]},
        "wrapped": {"command": ["env", "A=1", "./hello"]},
        "script": {
            "command": ["sh", "-c", "exec ./hello"],
            "environment": {"PATH": f"{Path('mpi').absolute()}:{os.environ['PATH']}"},
        },
        "mpi4py": {"command": script(PYTHON_HELLO), "environment": open_mpi},
        "mpich": {"command": script(PYTHON_HELLO), "nodes": 1},
    }[program]
    workflow({"nodes": 2, "tasks": 4} | job)
    sbatch(nodes[0], "-N2", "--exclusive")
    assert printed().count("world of 4") == 4


def test_a_split_world_fails_the_job_and_says_why(nodes):
    """A wrapper that cleans the environment, as one for containers does, hides Slurm from MPI."""
    clean = ["env", *(f"--unset=PMI_{name}" for name in ("FD", "RANK", "SIZE", "JOBID"))]
    workflow({"command": [*clean, *script(PYTHON_HELLO)], "tasks": 2}, mode="collect")
    said = sbatch(nodes[0], "-N1", "--exclusive", code=1)
    assert "each task was an MPI world of its own" in said and printed().count("world of 1") == 2


def test_the_users_own_plugin_is_obeyed_with_a_warning(nodes):
    job = {"command": script(PYTHON_HELLO), "tasks": 2, "environment": {"SLURM_MPI_TYPE": "none"}}
    workflow(job, mode="collect")
    assert "needs Slurm's plugin pmi2, but gets none" in sbatch(nodes[0], "-N1", "--exclusive")
    assert printed().count("each is an MPI world of its own") == 1


def test_a_job_in_a_hidden_partition_is_known_to_run_and_gets_sigterm(nodes, monkeypatch):
    """Slurm hides nothing from root, so the job is another user's."""
    user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.chown(folder, "nobody")
        monkeypatch.setenv("HOME", folder)
        line = "trap 'echo saved; exit 0' TERM; while :; do sleep 0.1 & wait; done"
        workflow({"command": ["sh", "-c", line]}, queue_limit=3, time_limit=60, margin=54)
        # The shell that salloc starts keeps the right to read this installation, wherever it is.
        done = nodes[0].run(
            *user, "salloc", "-psecret", "-N1", "-n2", "env", *AMS, "deploy", "flow.json"
        )
        assert "is running" in done.stderr and "queue_limit" not in done.stderr
        assert "saved" in printed()


@pytest.mark.parametrize(
    ("options", "tasks", "hosts"),
    [
        (["-N2", "--exclusive"], 8, {"node1": 4, "node2": 4}),
        (["-N2", "--exclusive", "--hint=nomultithread"], 8, {"node1": 4, "node2": 4}),
        (["-N1", "-n4", "--hint=nomultithread", "-wnode1"], 4, {"node1": 4}),
        (["-N1", "-n4", "-wnode1"], 4, {"node1": 4}),  # two cores: it fits only on their threads
    ],
)
def test_a_task_gets_a_whole_core_if_there_are_enough(nodes, options, tasks, hosts):
    workflow({"command": WHERE, "tasks": tasks})
    sbatch(nodes[0], *options)
    assert task_hosts() == [name for name, count in hosts.items() for _ in range(count)]


LEARNER = """
    import time, numpy as np, ams
    f = ams.surrogate("d", rtol=1e-3)(lambda x: time.sleep(1e-4 * len(x)) or 2 + np.sin(x))
    while not f.stats().surrogate_rows:
        f(np.random.random(300))
"""


def shipped_options():
    text = (ROOT / "configs" / "slurm.sbatch").read_text()
    return [option for option in re.findall(r"#SBATCH (\S+)", text) if "YOUR" not in option]


@pytest.mark.parametrize("options", [shipped_options(), ["-N1", "-n4"]], ids=["shipped", "threads"])
def test_the_trainer_starts_in_an_allocation_of_four_tasks(nodes, options):
    workflow({"command": script(LEARNER), "tasks": 2, "time_limit": 60}, mode="learn")
    assert "by the surrogate" in sbatch(nodes[0], *options)


def test_jobs_start_inside_another_step(nodes):
    """That is where the shell of `srun --pty bash` is."""
    workflow({"command": script(LEARNER), "tasks": 2, "time_limit": 60}, mode="learn")
    done = nodes[0].run("srun", "-N1", "-n1", "-c8", "-wnode1", *AMS, "deploy", "flow.json")
    assert "by the surrogate" in done.stderr


def test_each_task_of_an_array_keeps_to_its_own_nodes(nodes):
    workflow({"command": ["true"]})
    together = "touch up-$SLURM_ARRAY_TASK_ID; until [ -e up-0 -a -e up-1 ]; do sleep 0.1; done"
    after = (
        "touch done-$SLURMD_NODENAME; until [ -e done-node1 -a -e done-node2 ]; do sleep 0.1; done"
    )
    line = (
        f"{together}; {DEPLOY} --dry-run > plan-$SLURMD_NODENAME; {DEPLOY}; s=$?; {after}; exit $s"
    )
    assert Batch(nodes[0], line, "-N1", "--exclusive", array=2).wait() == 0
    for own, other in (("node1", "node2"), ("node2", "node1")):
        plan = Path(f"plan-{own}").read_text()
        assert own in plan and other not in plan


def test_a_task_of_an_array_is_stopped_alone(nodes):
    line = """trap 'touch saved-$SLURM_ARRAY_TASK_ID; exit 0' TERM; touch up-$SLURM_ARRAY_TASK_ID
        until [ -e end ]; do sleep 0.1 & wait; done"""
    workflow({"command": ["sh", "-c", line]})
    start = f"{DEPLOY} & echo $! > pid-$SLURM_ARRAY_TASK_ID; wait $!"
    batch = Batch(nodes[0], start, "-N1", "--exclusive", array=2)
    wait_for(lambda: len(list(Path().glob("up-*"))) == 2)
    os.kill(int(Path("pid-1").read_text()), 15)  # the last task has the array's own id
    wait_for(Path("saved-1").exists)
    Path("end").touch()
    assert batch.wait() == 0 and not Path("saved-0").exists()


def test_a_batch_job_waits_for_a_node_that_is_down_but_not_for_one_that_does_not_exist(nodes):
    program = """
        import subprocess
        from pathlib import Path
        from ams_orchestrator.schedulers.interface import JobSpec, Resources, new_folder
        from ams_orchestrator.schedulers.job import Job
        from ams_orchestrator.schedulers.slurm_batch import SlurmBatch

        def job(nodes):
            size = Resources(nodes=nodes, tasks=nodes)
            spec = JobSpec(("true",), new_folder(Path("jobs"), "t"), Path("out"), resources=size)
            return Job(SlurmBatch(), spec)

        def node2(state):
            subprocess.run(["scontrol", "update", "NodeName=node2", f"State={state}", "Reason=x"])

        node2("DOWN")
        try:
            waiting, hopeless = job(2), job(3)
            assert hopeless.wait(lambda: False)
            waiting.wait(lambda: waiting.status.reason)
            print(waiting.status.state)
        finally:
            node2("RESUME")
        print(waiting.wait(lambda: False))
    """
    assert nodes[0].run(*script(program)).stdout.split() == ["queued", "0"]
