"""AMSOrchestrator and AMSDeploy, with their files."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

import ams
from ams.rabbit.compat.control import CONTROL_PANEL, Destination, send
from llnl import (
    allows_transient_queues,
    call_theirs,
    credentials,
    in_process,
    their_command,
    write_json,
)
from support import ROOT, run, script, wait_for

ONE = {"nodes": 1, "tasks_per_node": 1}
NOTE = "import sys; print(*sys.argv[1:], file=open('ran', 'a')); sys.exit(sys.argv[2] == 'bad')"


def register(domain, step):
    script(NOTE, "note.py")
    spec = {"name": step, "executable": f"{sys.executable} note.py", "resources": ONE}
    spec |= {"cli_kwargs": {"--domain": domain}, "cli_args": [step, "{AMS_STORE_PATH}", "; $x", 1]}
    request = {"domain_name": domain, "job_type": step, "spec": spec, "ams_log": False}
    return {"request_type": "register_job_spec", **request}


def candidates(domain):
    return {"request_type": "new_candidates", "domain_name": domain, "size": 10}


def test_a_job_file_runs_each_job_once_and_none_after_a_failure(store):
    requests = [register(name, step) for name in ("d", "bad") for step in ("train", "sub_select")]
    requests += [candidates("d"), candidates("bad"), {"request_type": "terminate"}]
    words = ["--ml-uri", "none", "--fake-flux", "--fake-rmq-update", "--fake-rmq-publish"]
    done = run(their_command("AMSOrchestrator", *words, "-j", write_json("j.json", requests)), 1)
    assert done.stdout == 'Received {"request_type": "done-training", "domain": "d"}\n'
    assert "bad: the sub_select job ended with code 1" in done.stderr
    assert "--fake-rmq-publish is ignored; --job-file is read" in done.stderr
    ran = sorted(Path("ran").read_text().splitlines(), key=lambda line: line.split()[1])
    steps = ["bad sub_select", "d sub_select", "d train"]
    assert ran == [f"--domain {step} {store} ; $x 1" for step in steps]


def test_requests_over_the_broker_start_jobs_but_do_not_name_them(broker, store, spawn):
    submit, status = uuid.uuid4().hex, uuid.uuid4().hex
    keys = credentials(broker.address, ml_submit_queue=submit, ml_status_queue=status)
    words = [
        "-a",
        write_json("login.json", keys),
        "-j",
        write_json("j.json", [register("d", "train")]),
    ]
    daemon = spawn(their_command("AMSOrchestrator", *words), stderr=subprocess.PIPE)
    requests = [register("d", "sub_select"), 7, candidates("e"), candidates("d")]
    send(broker.address, Destination(submit), json.dumps(requests).encode())
    with broker.channel() as channel:
        channel.queue_declare(status, durable=not allows_transient_queues())
        body = wait_for(lambda: channel.basic_get(status, auto_ack=True)[2])
    assert json.loads(body) == {"request_type": "done-training", "domain": "d"}
    send(broker.address, Destination(exchange=CONTROL_PANEL), b'{"request_type": "terminate"}')
    said = daemon.communicate()[1]
    assert daemon.returncode == 0 and "--allow-remote-jobs would" in said and "'e'" in said
    assert [line.split()[2] for line in Path("ran").read_text().splitlines()] == ["train"]


def job(name, *words, **keys):
    cli = {"executable": "python", "cli_args": [f"{name}.py", *words], "stdout": f"{name}.out"}
    return {"name": f"a/{name}", "resources": ONE, "cli": cli, **keys}


def workflow(**changes):
    tables = {
        "db": {"url": "sqlite:///ams.db", "application-name": "app", "dir": "root"},
        "domain-jobs": [job("sim", domain_names=["d"], ams_log=False)],
        "stage-job": {"type": "rmq", "instances": 1},
        "sub-select-jobs": [job("choose", "{AMS_STORE_PATH}", domain_name="d")],
        "train-jobs": [job("fit", "{AMS_STORE_PATH}", domain_name="d")],
    }
    for name in ("sim", "choose", "fit"):
        Path(f"{name}.py").touch()
    return write_json("flow.json", tables | {k.replace("_", "-"): v for k, v in changes.items()})


# It sends rows as their library does, and then asks ours to use the model that it is given.
SIMULATION = f"""
    import json, os, sys, numpy as np, ams
    sys.path.append({str(ROOT / "tests")!r})
    from ams.rabbit.address import Address
    from ams.rabbit.compat.control import Destination, send
    from llnl import frame_2025, tensor, write_json

    objects = json.load(open(os.environ["AMS_OBJECTS"]))
    config, x = objects["db"]["rmq_config"], np.random.random((int(sys.argv[1]), 1))
    address = Address.of(write_json("rmq.json", config))
    body = frame_2025("d", [tensor(x)], [tensor(2 * x + 1)])
    send(address, Destination(config["rabbitmq-queue-physics"]), body)
    ams.AMSInit()
    executor, y = ams.AMSCreateExecutor(ams.AMSQueryModel("d")), np.zeros(1)
    ams.AMSExecute(executor, lambda a, b, c: c[0].fill(-1), [np.array([0.5])], [], [y])
    print(y[0])
"""
ACTION = """
    class Keep:
        @staticmethod
        def add_cli_args(parser):
            parser.add_argument("--above", type=float)

        @classmethod
        def from_cli(cls, args):
            action = cls()
            action.above = args.above
            return action

        def data_cb(self, inputs, outputs):
            kept = outputs[:, 0] > self.above
            return inputs[kept], outputs[kept]
"""
STORE = their_command("AMSStore")
CHOOSE = f"""
    import subprocess, sys, ams
    for entry in ams.Store(sys.argv[1]).entries("d", "candidates"):
        place = ["-u", "sqlite:///ams.db", "-n", "app", "-d", "d"]
        subprocess.run([*{STORE!r}, "add", *place, "-e", "data", "-f", entry.path], check=True)
"""
FIT = f"""
    import subprocess, sys, numpy as np, torch
    from ams.views import AMSDataView

    class Line(torch.nn.Module):
        def __init__(self, slope, offset):
            super().__init__()
            self.slope, self.offset = slope, offset

        def forward(self, x):
            return self.slope * x + self.offset, torch.zeros_like(x)

    with AMSDataView(sys.argv[1], "d") as view:
        line = np.polyfit(view.get_input_data()[:, 0], view.get_output_data()[:, 0], 1)
    torch.jit.script(Line(*line.tolist())).save("line.pt")
    words = "add -u sqlite:///ams.db -n app -d d -e models -f line.pt -m".split()
    subprocess.run([*{STORE!r}, *words, '{{"threshold": 0.1, "uq_type": "deltaUQ"}}'], check=True)
"""


@pytest.fixture
def login(broker, monkeypatch):
    for name in ("AMS_BROKER", "AMS_NAMESPACE"):
        monkeypatch.delenv(name)
    return write_json("login.json", credentials(broker.address, queue_physics=uuid.uuid4().hex))


def deploy_twice(login, rows, **changes):
    """What the simulation gets for x = 0.5 in a first run, and in a second that only collects."""
    for count in (rows, 1):
        flow = workflow(domain_jobs=[job("sim", count, domain_names=["d"])], **changes)
        for name, code in {"sim": SIMULATION, "choose": CHOOSE, "fit": FIT, "keep": ACTION}.items():
            script(code, f"{name}.py")
        run(their_command("AMSDeploy", "-w", flow, "-c", login, "--sleep-time", 0))
        changes = {"sub_select_jobs": [], "train_jobs": []}
    return list(map(float, Path("sim.out").read_text().split()))


def test_their_workflow_closes_the_loop_with_their_jobs(login):
    stage = {"prune_module_path": "keep.py", "prune_class": "Keep", "cli_kwargs": {"--above": 0}}
    assert deploy_twice(login, 20, stage_job=stage) == pytest.approx([-1, 2], rel=1e-5)
    outputs = ams.Store("root").read("d")[1]
    assert len(outputs) == 21 and outputs.min() > 0  # the action dropped the physics' -1
    assert Path("root/tmp/objects-a_sim.json").stat().st_mode & 0o077 == 0


def test_with_a_tolerance_the_orchestrator_trains_on_their_frames(login):
    stage = {"prune_module_path": "keep.py", "prune_class": "Keep", "cli_args": ["--above", 0]}
    changes = {"domains": {"d": {"rtol": 0.02}}, "sub_select_jobs": [], "train_jobs": []}
    assert deploy_twice(login, 3000, stage_job=stage, **changes) == pytest.approx([-1, 2], rel=0.02)
    assert np.ptp(ams.Store("root").read("d")[0]) > 0.9


def test_a_dry_run_of_either_kind_writes_nothing():
    old = workflow(db={"kosh-path": "root", "store-name": "ams_store.sql", "name": "app"})
    plan = call_theirs("AMSDeploy", "-w", old, "--dry-run")
    assert "job a_sim" in plan and str(Path("root").absolute()) in plan
    assert in_process("deploy", old, "--dry-run") == plan
    ours = write_json("ours.json", {"domains": {}, "jobs": [{"command": "true"}]})
    for words in ([ours], ["-w", ours, "--ml-nodes", 1]):
        assert "job job-1" in call_theirs("AMSDeploy", *words, "--dry-run")
    assert not Path("root").exists()


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"train_job": []}, "there is no key train-job; did you mean 'train-jobs'"),
        ({"db": {"dir": "root"}}, "db.url is missing"),
        ({"domain_jobs": []}, "at least one job"),
        (
            {"train_jobs": [job("fit", domain_name="dd")]},
            "no domain job has 'dd'; did you mean 'd'",
        ),
        ({"train_jobs": [job("fat", domain_name="d")]}, "train-jobs[0].cli.executable: "),
        ({"stage_job": {"instances": "2"}}, "stage-job.instances must be a whole number"),
        ({"domains": {"d": {"rtl": 1}}}, "did you mean 'rtol'"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(changes, problem):
    said = call_theirs("AMSDeploy", "-w", workflow(**changes), code=1)
    assert "flow.json: " in said and problem in said and not Path("root").exists()
