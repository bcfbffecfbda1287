"""AMSStore, AMSDBStage, AMSBroker and AMSTrain."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest

import ams
from ams.rabbit.compat.control import CONTROL_PANEL, Destination, send
from llnl import (
    assert_stored,
    by_column,
    call_theirs,
    credentials,
    frame_2024,
    hdf5,
    physics,
    their_command,
    write_json,
)
from support import linear_model, save, wait_for

X, Y = physics(6, 3, 2)
URL = "sqlite:///db/ams.db"
STAGE = ["-url", URL, "-a", "app", "-d", "root/candidates"]
ACTION = ["-l", "prune.py", "--class", "Prune", "--keep", "2"]

PRUNE = """
import json
from pathlib import Path
from ams.action import UserAction

class Prune(UserAction):
    def __init__(self, keep):
        self.keep = keep

    def data_cb(self, inputs, outputs):
        return inputs[: self.keep, :1], outputs[: self.keep]

    def update_model_cb(self, domain, model):
        Path("heard.part").write_text(json.dumps([domain, model]))
        Path("heard.part").rename("heard")

    @staticmethod
    def add_cli_args(parser):
        parser.add_argument("--keep", "-k", type=int, required=True)

    @classmethod
    def from_cli(cls, args):
        return cls(args.keep)
"""


def ams_store(command, *words, name="app", code=0):
    return call_theirs("AMSStore", command, "-u", URL, "-n", name, *words, code=code)


def query(*words, **options):
    text, _, last = ams_store("query", *words, **options).rstrip().rpartition("\n")
    assert last.startswith("Total time passed: ")
    return [json.loads(line) for line in text.splitlines()] if "-f" in words else json.loads(text)


def test_add_query_and_remove_only_what_matches():
    ams_store("create", "-p", "root")
    ams_store("create", "-p", "elsewhere", name="other")
    rows = hdf5("rows.h5", inputs=X, outputs=Y)
    for domain, notes, more in [
        ("d", "a", []),
        ("d", "b", ["-v", 5]),
        ("d", "a", []),
        ("e", "a", []),
    ]:
        ams_store(
            "add", "-e", "data", "-d", domain, "-f", rows, "-m", f'{{"by": "{notes}"}}', *more
        )
    first = query()[0]
    assert Path(first.pop("filename")).is_relative_to(Path("root/data").absolute())
    assert first.pop("id") and first == {
        "application_name": "app",
        "domain_name": "d",
        "entry_type": "data",
        "version": 1,
        "metadata": {"by": "a"},
    }
    assert query("-d", "d", "-f", "version") == [1, 5, 6] and query(name="other") == []
    assert query("-d", "d", "-v", "latest", "-m", '{"by": "b"}', "-f", "version") == [5]
    assert "one file here" in ams_store("add", "-e", "data", "-d", "d", "-f", rows, "-v", 5, code=1)

    ams_store("remove", "-e", "data", "-d", "d", "-m", '{"by": "nobody"}', "--purge")
    ams_store("remove", "-e", "data", "-d", "d", "-m", '{"by": "a"}', "-v", 1, "--purge")
    ams_store("remove", "-e", "data", "-d", "d", "-m", '{"by": "b"}')
    assert [(row["domain_name"], row["version"]) for row in query()] == [("d", 6), ("e", 1)]
    assert_stored("root", "d", X, Y, "data")
    assert len(list(Path("root/removed").rglob("*.h5"))) == 1 and Path(rows).exists()
    assert len(list(Path("root/data").rglob("*.h5"))) == 2


def test_models_of_both_kinds():
    Path("m.pt").write_bytes(b"PK\x03\x04")
    for model in (save(linear_model([[1]])), "m.pt", save(linear_model([[2]]))):
        ams_store("add", "-e", "models", "-d", "d", "-f", model, "-m", '{"threshold": 0.5}')
    files = [Path(name) for name in query("-e", "models", "-f", "filename")]
    assert [file.name for file in files] == [
        "000001.safetensors",
        "000002.pt",
        "000003.safetensors",
    ]
    for _ in range(2):
        ams_store("remove", "-e", "models", "-d", "d", "-v", "latest", "-rm")
    assert query("-f", "threshold") == [0.5] and [f.exists() for f in files] == [True, False, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("AMSStore query -u sqlite:///none.db -n app", "make one with `AMSStore create"),
        ("AMSStore query -p root", "-p has no meaning here; give --url and --name"),
        ("AMSStore query -u nosuch://me:s3cret@/db -n app", "cannot use the database"),
        ("AMSDBStage -db root", "-db has no meaning here; give --dest"),
        ("AMSDBStage -url x.db -a app -jm log", "-jm is ignored; use `ams status --json`"),
        ("AMSDBStage -url x.db -a app -m network", "needs --creds"),
        ("AMSTrain --store empty", "is empty; fill it"),
    ],
)
def test_a_refusal_says_what_to_do(words, message):
    said = call_theirs(*words.split(), code=1)
    assert message in said and "s3cret" not in said


def test_files_go_through_their_action_and_stay():
    Path("prune.py").write_text(PRUNE)
    Path("in").mkdir()
    hdf5("in/a_0.h5", "d", **by_column(X, Y))
    hdf5("in/b.h5", inputs=X, outputs=Y)
    hdf5("in/c.hdf", "d", **by_column(X, Y))
    for rows in (4, 0):
        said = call_theirs("AMSDBStage", *ACTION, *STAGE, "-s", "in", "--pattern", "*.h5")
        assert f"staged {rows} rows" in said
    assert query("-f", "domain_name") == ["d", "unknown-domain"]
    assert_stored("root", "d", X[:2, :1], Y[:2])
    assert len(list(Path("in").iterdir())) == 3


def test_a_network_stager_hears_their_control_messages(broker, spawn):
    Path("prune.py").write_text(PRUNE)
    data, status = uuid.uuid4().hex, uuid.uuid4().hex
    keys = credentials(broker.address, queue_physics=data, ml_status_queue=status)
    login = write_json("login.json", keys)
    ams_store("add", "-p", "root", "-e", "models", "-d", "d", "-f", "prune.py")
    words = [*ACTION, *STAGE, "-m", "network", "-c", login, "-u"]
    stager = spawn(their_command("AMSDBStage", *words), stdout=subprocess.PIPE)
    send(broker.address, Destination(data), frame_2024("d", X, Y))
    for text in ("not JSON", '{"request_type": "done-training", "domain": "d"}'):
        call_theirs("AMSBroker", "-c", login, "-q", status, "-s", text)
    wait_for(lambda: Path("heard").exists() and ams.Store("root").entries())
    assert json.loads(Path("heard").read_text()) == ["d", query("-e", "models")]

    send(broker.address, Destination(exchange=CONTROL_PANEL), b'{"request_type": "terminate"}')
    assert "staged 2 rows" in stager.communicate()[0] and stager.returncode == 0
    assert_stored("root", "d", X[:2, :1], Y[:2])
