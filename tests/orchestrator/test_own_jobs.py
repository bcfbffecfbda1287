"""Users' own selection and training jobs, and the orchestrator as a daemon."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import ams
from ams.model.file import read_model
from ams_orchestrator.promotion import read_progress
from ams_orchestrator.schedulers.interface import last_lines
from ams_orchestrator.state import OrchestratorState
from support import AMS, ams_command, commit, linear_model, rows_of, save, script, wait_for

SELECT = """
    import sys, h5py
    with h5py.File(sys.argv[1]) as rows, h5py.File(sys.argv[2], "w") as chosen:
        low = rows["inputs"][:, 0] < float(sys.argv[3])
        for name in ("inputs", "outputs"):
            chosen[name] = rows[name][:][low]
"""
# Stands for a training: it notes its arguments, waits for the file `go`, and gives a model.
TRAIN = 'printf "%s\\n" "$2" >> begun; until [ -e "go" ]; do sleep 0.02; done; cp "$0" "$1"'


def fill(store_writer, domain="d"):
    """The physics is 2x + 1 up to x = 0.8, and flat from there."""
    x = np.random.default_rng(0).random((6000, 1))
    commit(store_writer, rows_of(x, 2 * np.minimum(x, 0.8) + 1), domain)


def trainer(model=None, **keys):
    path = save(model or linear_model([[2]], 1, threshold=None, tolerance=None))
    return {"command": ["sh", "-c", TRAIN, str(path), "{output}", "{domain}"], **keys}


def domains(**tables):
    Path("domains.json").write_text(json.dumps({"domains": tables}))
    return "--domains", "domains.json"


def begun():
    return Path("begun").read_text().splitlines() if Path("begun").exists() else []


@pytest.fixture
def daemon(spawn):
    started = []

    def start(*words):
        with Path("log").open("a") as log:
            environment = os.environ | {"AMS_LOG_LEVEL": "info"}
            started.append(spawn([*AMS, "orchestrate", *words], stderr=log, env=environment))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()


def logged(words):
    return wait_for(lambda: words in Path("log").read_text())


def test_a_users_model_is_calibrated_kept_to_the_data_and_published(store_writer):
    name = "$(touch hacked); {store} é"
    fill(store_writer, name)
    select = {"command": [*script(SELECT), "{input}", "{output}", 1]}
    train = trainer()
    train["command"][2] = f'cp "$3" given.h5; {TRAIN}'
    train["command"].append("{input}")
    Path("go").touch()
    flags = domains(**{name: {"select": select, "train": train}})
    ams_command("orchestrate", "--until-trained", *flags)
    assert begun() == [name] and not Path("hacked").exists()
    with h5py.File("given.h5") as given:
        assert 3000 < len(given["inputs"]) <= 6000 - 1250  # the others are held out
    x, y = np.linspace(-1, 1, 2001), np.empty(2001)

    def physics(ins, _, outs):
        outs[0][:] = 2 * np.clip(ins[0], -0.1, 0.8) + 1

    with ams.Executor(name, rtol=1e-3) as executor:
        executor.execute(physics, [x], outs=[y])
        stats = executor.stats()
    assert 650 < stats.surrogate_rows + stats.audits < 850 and stats.audits < 0.35 * 850
    np.testing.assert_allclose(y, 2 * np.clip(x, -0.1, 0.8) + 1, 1e-3)


def test_the_built_in_trainer_learns_from_a_users_selection(store_writer):
    fill(store_writer)
    select = {"command": [*script(SELECT), "{input}", "{output}", 0.2]}
    ams_command("orchestrate", "--until-trained", *domains(d={"select": select}))
    card = read_model(store_writer.work_folder("d") / "latest.safetensors").card
    assert 600 < card.training_rows < 1100


@pytest.mark.parametrize(
    ("train", "problem"),
    [
        (lambda: trainer(linear_model([[3]], 1)), "no threshold keeps risk=0.01"),
        (lambda: trainer(linear_model([[2, 2]])), "does not fit the domain"),
        (lambda: {"command": "true {output}"}, "wrote no model"),
        (lambda: {"command": "cp {input} {output}"}, "not a native model"),
        (lambda: {"command": ["sh", "-c", "sleep 99", "{output}"], "time_limit": 0.1}, "time lim"),
    ],
    ids=range(5),
)
def test_an_unfit_model_is_not_published(store_writer, train, problem):
    fill(store_writer)
    Path("go").touch()
    ams_command("orchestrate", "--until-trained", *domains(d={"train": train()}))
    assert problem in read_progress(store_writer)["d"].problem and not store_writer.model_in_use(
        "d"
    )


def test_a_failed_job_shows_its_output_and_is_tried_again(store_writer, daemon):
    fill(store_writer)
    train = trainer()
    train["command"][2] = f"[ -e failed ] || {{ touch failed; echo out of luck; exit 4; }}; {TRAIN}"
    Path("go").touch()
    daemon(*domains(d={"train": train}))
    wait_for(lambda: store_writer.model_in_use("d"))
    assert "d: training ended with code 4: out of luck" in Path("log").read_text()


def test_domains_take_turns_within_the_cores(store_writer, daemon):
    for name in "abc":
        fill(store_writer, name)
    daemon(
        "--cores",
        "2",
        *domains(
            a={"train": trainer()}, b={"train": trainer()}, c={"train": trainer(cores_per_task=2)}
        ),
    )
    wait_for(lambda: len(begun()) == 2)
    assert sorted(begun()) == sorted(OrchestratorState.read(store_writer).rounds) == ["a", "b"]
    for name in "ab":  # due again at once, but now behind the other
        commit(
            store_writer, rows_of(np.full((9000, 1), 0.5), np.full(9000, 2.0), first_call=99), name
        )
    Path("go").touch()
    wait_for(lambda: len(begun()) == 5)
    assert begun()[2] == "c"


@pytest.mark.parametrize("where", ["local", "flux", "slurm", "sbatch"])
def test_after_sigkill_the_running_job_is_adopted_and_not_repeated(
    store_writer, daemon, enter, where
):
    fill(store_writer)
    words = ["--scheduler", enter(where), *domains(d={"train": trainer()})]
    first = daemon(*words)
    wait_for(begun)
    first.kill()
    first.wait()
    second = daemon(*words)
    logged("taking over")
    Path("go").touch()
    wait_for(
        lambda: store_writer.model_in_use("d") and not OrchestratorState.read(store_writer).jobs
    )
    second.terminate()
    assert second.wait() == 0 and begun() == ["d"] and "ended" not in Path("log").read_text()
    assert len(ams.Store(store_writer.root).entries("d", "models")) == 1


def test_sigterm_takes_the_jobs_along(store_writer, daemon):
    fill(store_writer)
    train = {"command": ["sh", "-c", "echo $$ > pid; exec sleep 99", "{output}"]}
    process = daemon(*domains(d={"train": train}))
    job = psutil.Process(int(wait_for(lambda: last_lines(Path("pid")))))
    process.send_signal(signal.SIGTERM)
    assert (
        process.wait() == 0
        and not job.is_running()
        and OrchestratorState.read(store_writer) == OrchestratorState()
    )


def test_a_lease_keeps_out_another_host_until_it_runs_out(store_writer):
    command = [Path(sys.executable).with_name("AMSOrchestrator"), "--until-trained"]
    for age, code in ((0, 1), (31, 0)):
        with store_writer.catalog.writing() as catalog:
            catalog.set_note("lease", {"host": "node7", "renewed": time.time() - age})
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, "using this store, on node7" in done.stderr) == (code, bool(code))


@pytest.mark.parametrize("allowed", [False, True])
def test_a_job_from_the_broker_runs_only_if_the_operator_allows(
    store_writer, broker, daemon, allowed
):
    Path("go").touch()
    own = {"command": ["sh", "-c", "touch own", "{output}"]}
    daemon(*domains(d={"train": own}), *["--allow-remote-jobs"] * allowed)
    message = json.dumps({"type": "job", "domain": "d", "step": "train", "job": trainer()})

    def heard():
        ams_command("broker", "send", message)
        return "job from the broker" in Path("log").read_text()

    wait_for(heard)
    fill(store_writer)
    wait_for(lambda: begun() or Path("own").exists())
    assert bool(begun()) == allowed == ("refused" not in Path("log").read_text())


def test_a_last_round_is_tried_again_once_its_job_is_mended(store_writer):
    fill(store_writer)
    Path("go").touch()
    for train in ({"command": "false {output}"}, trainer()):
        ams_command("orchestrate", "--until-trained", *domains(d={"train": train}))
    assert store_writer.model_in_use("d")


def test_a_deployment_restarts_its_orchestrator_which_adopts_the_job(store_writer, spawn):
    fill(store_writer)
    flow = {"store": "store", "domains": {"d": {"rtol": 1e-3, "train": trainer()}}}
    job = {"command": ["sh", "-c", "until [ -e go ]; do sleep 0.05; done"]}
    Path("flow.json").write_text(json.dumps(flow | {"jobs": [job]}))
    deployment = spawn([*AMS, "deploy", "flow.json"])
    try:
        wait_for(begun)
        family = psutil.Process(deployment.pid).children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                if "orchestrate" in process.cmdline():
                    process.kill()
        wait_for(lambda: "taking over" in (store_writer.root / "logs/orchestrate.log").read_text())
    finally:
        Path("go").touch()
    assert deployment.wait() == 0 and begun() == ["d"] and store_writer.model_in_use("d")
