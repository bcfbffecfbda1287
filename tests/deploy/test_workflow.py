"""Workflow files: what is read from them, and what is refused before anything starts."""

import json
import os
import sys
from pathlib import Path

import pytest

import ams
from ams_deploy.plan import describe
from ams_deploy.workflow.planning import plan_workflow
from ams_deploy.workflow.reading import read_workflow
from support import AMS, ROOT, ams_command, run

TOML = """
store = "données"
[domains."eos é"]
rtol = [1e-3, 1e-2]
train = {command = "true {input} {output}", time_limit = 00:01:30}
[[jobs]]
command = ["echo", "on", 10, "a b"]
environment = {N = 10}
stdout = "out/sim.txt"
"""
YAML = """
store: données
domains:
  eos é:
    rtol: [1e-3, 1e-2]
    train: {command: "true {input} {output}", time_limit: 1m 30s}
jobs:
  - command: [echo, on, 10, a b]
    environment: {N: 10}
    stdout: out/sim.txt
stagers:
"""
JSON = """{"store": "données",
 "domains": {"eos é": {"rtol": [1e-3, 1e-2],
                       "train": {"command": ["true", "{input}", "{output}"], "time_limit": 90}}},
 "jobs": [{"command": "echo on 10 'a b'", "environment": {"N": "10"}, "stdout": "out/sim.txt"}]}
"""
GOOD = '[domains.eos]\nrtol = 1e-3\n[[jobs]]\ncommand = ["true"]\n'


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"])  # planning changes it


def plan(text, name="flow.toml"):
    Path(name).write_text(text)
    return plan_workflow(read_workflow(Path(name)), Path(name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("suffix", [True, False])
@pytest.mark.parametrize(("text", "kind"), [(TOML, ".toml"), (YAML, ".yml"), (JSON, ".JSON")])
def test_every_format_gives_the_same_however_it_is_saved(tmp_path, text, kind, suffix, encoding):
    path = Path("elsewhere", f"flow{kind * suffix}")
    path.parent.mkdir()
    path.write_text(text, encoding, newline="\r\n")
    workflow, folder = read_workflow(path), tmp_path / "elsewhere"
    (job,), domain = workflow.jobs, workflow.domains["eos é"]
    assert (job.command, job.environment) == (["echo", "on", "10", "a b"], {"N": "10"})
    assert (job.directory, job.stdout) == (folder, folder / "out/sim.txt")
    assert (workflow.store, domain.train.directory) == (folder / "données", folder)
    assert domain.tolerance().rtol == (1e-3, 1e-2) and domain.train.time_limit == 90


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stor = "x"\n' + GOOD, "there is no key 'stor'; did you mean 'store'"),
        (GOOD + "taks = 2", r"jobs\[0\]: there is no key 'taks'; did you mean 'tasks'"),
        (GOOD + "cores = 2", "did you mean 'cores_per_task'"),
        (GOOD.replace("rtol", "rtl"), "domains.eos: there is no key 'rtl'; did you mean 'rtol'"),
        (GOOD.replace("rtol = 1e-3", ""), "domains.eos: there is no tolerance"),
        (GOOD.replace("1e-3", "0"), "domains.eos: rtol or atol must be above zero"),
        (GOOD.replace("1e-3", '"tight"'), "domains.eos.rtol: it should be a valid number.*$"),
        (GOOD + 'name = "a/b"', r"jobs\[0\].name: .*'a/b' must have no slash"),
        (GOOD + 'domains = ["eso"]', r"jobs\[0\].domains: 'eso' has no tol.* mean 'eos'"),
        (GOOD.replace("eos", '"../x"'), r"domains.\.\./x: "),
        ('scheduler = "slrum"\n' + GOOD, "scheduler: 'slrum' is unknown; did you mean 'slurm'"),
        (GOOD.replace("true", "pyhton"), r"jobs\[0\].command: cannot run pyhton.* mean 'python'"),
        (GOOD.replace('"true"', '"python", "flow.py"'), r"jobs\[0\].command: .* has no flow.py"),
        (GOOD + 'directory = "nowhere"', r"jobs\[0\].directory: .*nowhere does not exist"),
        (GOOD + "nodes = 2", r"jobs\[0\] asks for 2 nodes"),
        (GOOD + "nodes = 2\ntasks = 1", "2 nodes need as many tasks"),
        (GOOD + "cores_per_task = 9999", r"jobs\[0\] asks for 9999 cores"),
        (GOOD + 'tasks = 2\nenvironment.AMS_MPIEXEC = "nope"', r"jobs\[0\].tasks: .* need nope"),
        (GOOD + "[partitions.ml]\nnodes = 2", "partitions.ml.nodes: "),
        (GOOD + 'time_limit = "soon"', r"jobs\[0\].time_limit: 'soon' is not a time"),
        (GOOD + '[domains.eos.train]\ncommand = "true {ouput}"', "did you mean 'output'"),
        (GOOD + '[domains.eos.train]\ncommand = "true"', r"domains.eos.train: .* \{output\}"),
        (GOOD + '[domains.eos.select]\ncommand = "nope {output}"', "domains.eos.select.command"),
        (GOOD + '[stagers]\nload = "nope.py"\nclass = "A"', "stagers.load: .* does not exist"),
        (GOOD + '[stagers]\nload = "flow.toml"\nclass = "A"', "stagers.class: "),
        (GOOD + 'name = "job-2"\n[[jobs]]\ncommand = "true"', "two jobs are called 'job-2'"),
        ('broker = "amqp://u:s3cret@"\n' + GOOD, "broker: (?!.*s3cret)"),
        ("[domains.eos]\nrtol = 1", "jobs: this key is required"),
        (GOOD + "tasks = ", "Invalid value"),
        ("", "holds no keys"),
        pytest.param("#" * 2**20 + "#", "larger than the limit", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(text, message):
    with pytest.raises(ams.AMSError, match=f"^flow.toml.*{message}"):
        plan(text)
    assert not Path("ams-store").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("flow.toml", f"```toml\n{GOOD}```", "line 1 is a fence from Markdown"),
        ("flow.toml", GOOD.replace("= 1e", "=\xa01e"), "line 2 has a no-break space"),
        ("flow.toml", GOOD + "name = \u201cx\u201d", "line 5 has curly quotation marks"),
        ("flow.yml", "domains:\n\teos: {}", "line 2 is indented with a tab"),
        ("flow.yaml", YAML + "mode:", "mode: it has no value"),
        ("flow.json", "// mine\n" + JSON, "line 1 is a comment"),
        ("flow.json", JSON.replace("]}\n", "],\n}"), "line 4 has a comma after the last item"),
        ("flow.json", "", "holds no keys"),
    ],
)
def test_a_slip_of_pasting_or_typing_is_named(name, text, message):
    with pytest.raises(ams.AMSError, match=f"^{name}.*{message}"):
        plan(text, name)


def test_the_mode_and_the_scheduler_may_be_in_capitals():
    planned = plan('mode = "Frozen"\nscheduler = " LOCAL"\n' + GOOD)
    assert (planned.settings.mode, planned.root.backend) == ("frozen", "local")


def test_a_path_that_the_locale_cannot_spell():
    Path("flow.toml").write_text(TOML)
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "store: this locale cannot" in run([*AMS, "deploy", "flow.toml"], 1, env=plain).stderr


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.yaml", "store: a\nstore: b", "'store' stands twice"),
        ("f.json", '{"store": "a", "store": "b"}', "'store' stands twice"),
        ("f.yaml", 'broker: "amqp://u:s3cret@h\n\tjobs: [', r"line \d: (?!.*s3cret)"),
        ("f.yaml", "a: &a [*a, *a]", "more than 200,000 values"),
        ("f.yaml", "jobs: !!python/object/apply:os.getcwd []", "line 1: could not determine"),
    ],
)
def test_a_malformed_file_is_refused(name, text, message):
    with pytest.raises(ams.AMSError, match=message):
        plan(text, name)


def test_flux_bindings_that_do_not_load_are_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "flux.job", None)
    with pytest.raises(
        ams.AMSError, match=r"flow\.toml: Flux's Python bindings do not load.*extra"
    ):
        plan('scheduler = "flux"\n' + GOOD)


def test_a_dry_run_prints_the_plan_without_the_password_and_starts_nothing():
    Path("flow.toml").write_text(
        'broker = "amqp://u:s3cret@127.0.0.1:1"\ntime_limit = "1h"\n' + GOOD
    )
    deploy = Path(sys.executable).with_name("AMSDeploy")
    printed = " ".join(run([deploy, "flow.toml", "--dry-run"]).stdout.split())
    assert "broker amqp://u@127.0.0.1:1/" in printed and "stops after 3,480 s" in printed
    assert "ml partition cores shared" in printed and "job job-1 1 x 1 cores: true" in printed
    assert os.listdir() == ["flow.toml"]  # noqa: PTH208


def test_the_json_schema_has_the_keys():
    schema = json.loads(ams_command("deploy", "--schema").stdout)
    assert schema["required"] == ["domains", "jobs"] and not schema["additionalProperties"]
    assert "class" in schema["$defs"]["StagersTable"]["properties"]


@pytest.mark.parametrize("name", ["laptop.toml", "slurm.toml", "flux.yaml"])
def test_the_example_workflows_can_be_planned(enter, name):
    enter("slurm")
    path = ROOT / "configs" / name
    assert "ml partition" in describe(plan_workflow(read_workflow(path), path))
