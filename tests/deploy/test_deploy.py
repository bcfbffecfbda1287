"""`ams deploy` with real schedulers."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import ams
import clusters
import servers
from support import AMS, ROOT, ams_command, run, script, wait_for

# Runs until a surrogate has answered in each domain that it is told of, and says where it ran.
LEARNER = """
    import json, os, pathlib, sys, time, numpy as np, ams
    from mpi4py import MPI

    def physics(x):
        time.sleep(1e-4 * len(x))  # the cost of the physics
        return 2 + np.sin(x)

    routines = [ams.surrogate(name, rtol=1e-12)(physics) for name in sys.argv[2:]]
    while not all(f.stats().surrogate_rows for f in routines):
        for f in routines:
            f(np.random.random(300))
    world = MPI.COMM_WORLD
    where = [os.environ.get(name) for name in ("FLUX_URI", "SLURM_STEP_ID", "SLURMD_NODENAME")]
    pathlib.Path(f"{sys.argv[1]}-{world.rank}.json").write_text(json.dumps([world.size, *where]))
"""
ENDLESS = """
    import os, pathlib, signal, sys, time, numpy as np, ams

    stop = []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
    f, rows = ams.surrogate("d", rtol=1e-3)(lambda x: time.sleep(0.01) or 2 * x), 0
    while not (stop and rows):
        rows += len(f(np.ones(1)))
        pathlib.Path("running").touch()
    with open("rows", "a") as file:
        print(rows, file=file)
    sys.exit(int(sys.argv[1]))
"""


def workflow(*jobs, **keys):
    domains = {name: {"rtol": 1e-3} for name in ("d", "e")}
    Path("flow.json").write_text(json.dumps({"domains": domains, "jobs": jobs} | keys))
    return "flow.json"


def left_behind(folder):
    """Processes that name a test's store: its services, and the wrappers of its jobs."""
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        mentioned = any(f"{folder}/ams-store" in word for word in process.info["cmdline"] or ())
        if mentioned and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process.info["cmdline"])
    return found


def report(name):
    return json.loads(Path(f"{name}.json").read_text())


@pytest.mark.parametrize("where", ["local", "flux", "slurm", "sbatch"])
def test_one_workflow_closes_the_loop_everywhere(enter, tmp_path, where):
    """The program's own tolerance is out of reach, so it is the workflow's that counts."""
    enter(where)
    named = ["--scheduler", "slurm"] if where == "sbatch" else []
    learner = script(LEARNER)
    flow = workflow(
        {"name": "pair", "command": [*learner, "pair", "d"], "tasks": 2, "domains": ["d"]},
        {"command": [*learner, "single", "d", "e"]},
        partitions={"ml": {"nodes": 1}, "stage": {"nodes": 1}},
    )
    said = ams_command("deploy", flow, *named).stderr
    assert (
        "the job pair ended with code 0" in said
        and len(re.findall("by the surrogate  ", said)) == 2
    )
    size, uri, step, _ = report("pair-1")
    assert size == 2 and bool(uri) == (where == "flux") and bool(step) == (where[0] == "s")
    assert not left_behind(tmp_path) and not list(Path("ams-store/work/jobs").iterdir())
    if where == "flux":
        listed = run(["flux", "jobs", "-anc3", "-o", "{name} {ranks} {state} {uri.local}"]).stdout
        nests = {line.split("-")[1]: line.split()[1:] for line in listed.splitlines()}
        assert nests["simulation"] == ["[2-3]", "INACTIVE", uri]
        assert (nests["stage"][:2], nests["ml"][:2]) == (["0", "INACTIVE"], ["1", "INACTIVE"])


def test_instances_that_exist_serve_as_partitions_and_stay(enter):
    enter("flux")
    ids = [run(["flux", "alloc", "--bg", "-n2"]).stdout.strip() for _ in range(2)]
    ours, theirs = (run(["flux", "uri", "--local", id]).stdout.strip() for id in ids)
    parts = {"simulation": {"uri": ours}, "ml": {"uri": theirs}}
    ams_command("deploy", workflow({"command": [*script(LEARNER), "a", "d"]}, partitions=parts))
    assert report("a-0")[1] == ours
    assert "ams-fit" in run(["flux", "proxy", theirs, "flux", "jobs", "-ano", "{name}"]).stdout
    run(["flux", "cancel", *ids])


def test_slurm_keeps_the_simulation_off_the_services_node(monkeypatch):
    with clusters.slurm(nodes=2) as variables:
        monkeypatch.setenv("SLURM_CONF", variables["SLURM_CONF"])
        flow = workflow({"command": [*script(LEARNER), "a", "d"], "tasks": 2})
        line = f"echo $SLURMD_NODENAME > first; exec {sys.executable} -m ams_deploy deploy {flow}"
        run(["sbatch", "--wait", "-N2", "--exclusive", "-olog", "--wrap", line])
    assert report("a-0")[3] == report("a-1")[3] != Path("first").read_text().strip()


@pytest.mark.parametrize("where", ["flux", "slurm"])
def test_ams_run_trains_through_the_scheduler_that_it_is_in(enter, where):
    enter(where)
    listing = ["flux", "jobs", "-no{name}"] if where == "flux" else ["squeue", "-hs", "-o%j"]
    look = f"import subprocess; print(subprocess.run({listing}, capture_output=True).stdout)"
    program = LEARNER.replace("1e-12", "1e-3").replace("from mpi4py import MPI", "")
    command = script(program.partition("world =")[0] + look)
    assert "ams-fit" in ams_command("run", "--", *command, "a", "d").stdout


def test_a_failed_job_shows_its_output_and_gives_its_code_but_stops_no_other():
    failing = {"name": "bad", "command": ["sh", "-c", "echo no such table >&2; exit 3"]}
    flow = workflow({"command": ["sh", "-c", "sleep 0.3; touch finished"]}, failing, mode="off")
    said = ams_command("deploy", flow, code=3).stderr
    assert "the job bad ended with code 3; its output ends:\n  no such table" in said
    assert Path("finished").exists()


@pytest.mark.parametrize("where", ["local", "flux", "slurm"])
def test_a_signal_ends_every_job_and_keeps_the_rows(enter, tmp_path, spawn, where):
    enter(where)
    flow = workflow({"command": [*script(ENDLESS), "0"]}, stagers={"count": 2})
    deployment = spawn([*AMS, "deploy", flow], stderr=subprocess.PIPE)
    wait_for(Path("running").exists)
    deployment.send_signal(signal.SIGINT)
    assert "summary" in deployment.stderr.read() and deployment.wait() == 0
    assert len(ams.Store("ams-store").read("d")[0]) == int(Path("rows").read_text())
    assert not left_behind(tmp_path)
    assert where != "flux" or not run(["flux", "jobs", "-n"]).stdout


def test_near_the_wall_time_it_stops_in_order_and_the_next_job_goes_on(enter):
    """The allocation has 30 minutes, so this margin leaves the run a few seconds."""
    enter("slurm")
    flow = workflow({"command": [*script(ENDLESS), "75"]}, margin="29m 52s", mode="collect")
    assert "the time limit is near" in ams_command("deploy", flow, code=75).stderr
    flow = workflow({"command": [*script(ENDLESS), "75"]}, time_limit=60, margin=55, mode="collect")
    ams_command("deploy", flow, code=75)
    assert len(ams.Store("ams-store").read("d")[0]) == np.loadtxt("rows").sum()


def test_a_job_that_never_gets_its_cores_is_given_up(enter, spawn):
    enter("slurm")
    spawn(["srun", "-n4", "sh", "-c", "touch taken; exec sleep 100"])
    wait_for(Path("taken").exists)
    flow = workflow({"command": ["touch", "ran"]}, queue_limit=0.5, mode="off")
    done = subprocess.run([*AMS, "deploy", flow], capture_output=True, text=True)
    assert done.returncode and "queue_limit" in done.stderr and not Path("ran").exists()


def test_nothing_outlives_a_deployment_whose_job_cannot_be_submitted(enter, tmp_path):
    enter("flux")
    flow = workflow({"command": ["sleep", "100"]}, {"command": ["true"], "stdout": "flow.json/x"})
    assert "cannot start true" in ams_command("deploy", flow, code=1).stderr
    assert not run(["flux", "jobs", "-n"]).stdout and not left_behind(tmp_path)


@pytest.fixture
def clone(monkeypatch):
    """The examples and configs, with the account and the queue filled in, and a smaller grid."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for path in Path("configs").iterdir():
        text = re.sub(r"#flux: .*YOUR.*\n", "", path.read_text())  # this Flux has no queues
        text = text.replace("YOUR_ACCOUNT", "physics").replace("YOUR_QUEUE", "all")
        path.write_text(text.replace("64", "32").replace("3000", "600"))


def test_sbatch_closes_the_loop_with_two_ranks_and_rabbitmq(enter, clone):
    servers.need_rabbitmq()
    enter("sbatch")
    run(["sbatch", "--wait", "--output=log", "configs/slurm.sbatch"])
    printed = Path("ams-store/logs/real-gas.out").read_text()
    assert re.search(r"on 2 ranks in .* with [1-9][\d,]+ rows by the surrogate", printed), printed
    assert "summary" in Path("log").read_text() and not Path("ams-store/exchange/frames").exists()


def test_flux_batch_closes_the_loop(enter, clone):
    enter("flux")
    run(["flux", "job", "status", run(["flux", "batch", "configs/flux.batch"]).stdout.strip()])
    printed = Path("ams-store/logs/fine.out").read_text()
    assert re.search(r"on 2 ranks in .* with [1-9][\d,]+ rows by the surrogate", printed), printed


def test_flux_inside_slurm_is_one_instance_with_the_wall_time(flux_instance, clone, monkeypatch):
    monkeypatch.setenv("FLUX_IPADDR_INTERFACE", "lo")
    batch = Path("configs/flux-in-slurm.sbatch")
    Path("limited").write_text(  # Flux learns of the limit after it has started
        'until [ "$(flux job timeleft)" -le 1800 ]; do sleep 0.1; done; exec "$@" --dry-run'
    )
    batch.write_text(batch.read_text().replace("ams deploy", "sh limited ams deploy"))
    with clusters.slurm(nodes=2) as variables:
        monkeypatch.setenv("SLURM_CONF", variables["SLURM_CONF"])
        monkeypatch.setenv("PATH", str(Path(variables["SLURM_CONF"]).parent), prepend=":")
        run(["sbatch", "--wait", "--output=log", batch])
    plan = " ".join(Path("log").read_text().split())
    assert plan.count("scheduler flux") == 1 and re.search(r"stops after 1,[56]\d\d s", plan)
    assert re.search(r"simulation partition [^:]*: (0, )?1 ", plan)


def test_the_mpi_example_computes_the_same_flow():
    example = ROOT / "examples" / "real_gas"
    options = ["--steps", "3", "--cells", "9", "--save"]
    run([sys.executable, example / "sim.py", *options, "one.npz"])
    ranks = [*servers.mpiexec(2), sys.executable, example / "sim_mpi.py", "--balance"]
    run([*ranks, *options, "two.npz"])
    np.testing.assert_allclose(np.load("two.npz")["state"], np.load("one.npz")["state"], 1e-9, 1e-6)
