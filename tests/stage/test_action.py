import subprocess
from pathlib import Path

import pytest

import ams
from support import (
    AMS,
    ams_command,
    linear_model,
    message_of,
    numbered,
    publish,
    script,
    send,
    stored_rows,
    wait_for,
)

ACTIONS = """
    import os, pathlib
    from helper import FACTOR

    class Scale:
        def data_cb(self, inputs, outputs):
            if inputs[0, 0] == 10:
                raise ZeroDivisionError("mine")
            keep = inputs[:, 0] % 2 == 0
            outputs *= FACTOR
            return inputs[keep], outputs[keep]

        def update_model_cb(self, domain, model):
            pathlib.Path(f"heard-{domain}-{model.version}-{model.path.exists()}").touch()

    class Mask:
        def data_cb(self, inputs, outputs, domain):
            return (inputs[:, 0] >= 27) & (domain == "d")

    class Narrow:
        def data_cb(self, inputs, outputs):
            return inputs[:, :1], outputs

    class Crash:
        def data_cb(self, inputs, outputs):
            os.abort()
"""


@pytest.fixture(autouse=True)
def frames(store_writer):
    Path("code").mkdir()
    script(ACTIONS, "code/actions.py")
    Path("code/helper.py").write_text("FACTOR = 100")
    for start in (0, 10, 20):
        rows = numbered(start, start + 10)
        rows.provenance["model"] = rows.inputs[:, 0]
        send(store_writer, message_of(rows).encode())


def stage(name, *words, code=0):
    return ams_command(
        "stage", "--until-idle", "--load", "code/actions.py", "--class", name, *words, code=code
    )


@pytest.mark.parametrize("policy", ["sequential", "thread", "process"])
def test_rows_are_filtered_and_transformed_and_a_raise_quarantines_its_own(store_writer, policy):
    assert "staged 10 rows in 1 shards; 1 quarantined" in stage("Scale", "--policy", policy).stdout
    rows, kept = stored_rows(store_writer.root), [0, 2, 4, 6, 8, 20, 22, 24, 26, 28]
    assert rows.inputs[:, 0].tolist() == rows.provenance["model"].tolist() == kept
    assert rows.outputs[:, 0].tolist() == [-100 * n for n in kept]
    (reason,) = store_writer.root.glob("quarantine/*.txt")
    assert "ZeroDivisionError('mine')" in reason.read_text()
    ams_command("import", store_writer.root / "quarantine")
    assert stored_rows(store_writer.root).outputs[10:, 0].tolist() == [-n for n in range(10, 20)]


def test_a_mask(store_writer):
    stage("Mask")
    assert stored_rows(store_writer.root).inputs[:, 0].tolist() == [27, 28, 29]


def test_a_changed_width_goes_to_quarantine():
    done = stage("Narrow")
    assert "3 quarantined" in done.stdout and "must keep the columns" in done.stderr


@pytest.mark.parametrize("policy", ["thread", "process"])
def test_an_action_hears_of_new_models_while_no_rows_come(store_writer, spawn, policy):
    words = ["--load", "code/actions.py", "--class", "Scale", "--policy", policy]
    stager = spawn([*AMS, "stage", *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    wait_for(lambda: ams.Store(store_writer.root).entries())
    publish(store_writer, linear_model([[1, 1]]))
    wait_for(Path("heard-d-1-True").exists)
    stager.terminate()
    assert stager.wait() == 0


@pytest.mark.parametrize(
    ("name", "policy", "message"),
    [
        ("Scael", "thread", "has no class Scael; it has Scale, Mask"),
        ("Scael", "process", "has no class Scael"),
        ("Crash", "process", "the writing process died"),
    ],
)
def test_an_unusable_action_stops_the_stager_and_loses_nothing(store_writer, name, policy, message):
    (line,) = stage(name, "--policy", policy, code=1).stderr.splitlines()
    assert message in line and len(stored_rows(store_writer.root)) == 30
