import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ams.data.stats import Stats
from ams.transport.frame import FrameId
from ams.transport.messages import Report
from support import (
    AMS,
    COMMIT_STEPS,
    ams_command,
    drain,
    killed_at,
    message_of,
    numbered,
    rows_of,
    run,
    send,
    stored_rows,
)


def send_numbered(store_writer, frames):
    for n in range(frames):
        send(store_writer, message_of(numbered(10 * n, 10 * n + 10)).encode())


def assert_each_once(store_writer, frames):
    stored = np.sort(stored_rows(store_writer.root).inputs[:, 0])
    np.testing.assert_array_equal(stored, np.arange(10 * frames))
    assert not list(store_writer.root.glob("exchange/frames/*"))


def test_a_frame_that_comes_again_is_dropped(store_writer):
    frame = message_of(numbered(0, 10)).encode()
    for copies in (2, 1):
        for _ in range(copies):
            send(store_writer, frame)
        assert_each_once(store_writer, 1)


def test_what_cannot_be_stored_goes_to_quarantine_and_the_rest_goes_on(store_writer):
    send_numbered(store_writer, 1)
    wider = message_of(rows_of(np.ones((2, 3)), np.ones(2))).encode()
    bad = [b"", b"junk" * 20, wider[:-1], wider]
    for data in bad:
        send(store_writer, data)
    send(store_writer, message_of(numbered(10, 20)).encode())
    assert drain(store_writer.root).quarantined == 4
    kept = sorted(store_writer.root.glob("quarantine/*.frame"))
    assert [path.read_bytes() for path in kept] == bad
    assert "have 3 columns, not 2" in kept[-1].with_suffix(".txt").read_text()
    assert_each_once(store_writer, 2)


def test_the_latest_report_of_each_process_counts(store_writer):
    stream = message_of(numbered(0, 1)).stream
    for producer, sequence, rows in [("a", 5, 50), ("a", 2, 20), ("b", 1, 7)]:
        report = Report(FrameId(producer * 32, sequence), stream, Stats(rows=rows))
        send(store_writer, report.encode())
    drain(store_writer.root)
    with store_writer.catalog.reading() as catalog:
        assert catalog.stats()["d"].rows == 57


@pytest.mark.parametrize(
    "step", [*COMMIT_STEPS, "ams.transport.directory:DirectoryTransport.acknowledge"]
)
def test_a_kill_at_any_step_of_the_commit_loses_and_repeats_nothing(store_writer, step):
    store_writer.register(message_of(numbered(0, 1)).stream)
    send_numbered(store_writer, 5)
    run([*killed_at(step), "stage", "--until-idle"], code=-9)
    assert_each_once(store_writer, 5)


def test_stagers_that_race_store_each_row_once(store_writer):
    send_numbered(store_writer, 1500)
    command = [*AMS, "stage", "--until-idle"]
    stagers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [stager.wait() for stager in stagers] == [0, 0, 0]
    assert_each_once(store_writer, 1500)


def test_import_takes_files_and_folders_once_and_leaves_them(store_writer):
    Path("spool/a").mkdir(parents=True)
    for n, name in enumerate(["spool/a/1.frame", "spool/2.frame", "saved"]):
        Path(name).write_bytes(message_of(numbered(10 * n, 10 * n + 10), "other").encode())
    for rows in (30, 0):
        assert (
            f"staged {rows} rows" in ams_command("import", "--domain", "d", "spool", "saved").stdout
        )
    assert_each_once(store_writer, 3)
    Path("spool/3.frame").write_bytes(b"cut")
    assert "1 quarantined" in ams_command("import", "spool", code=1).stdout
    Path("notes.txt").write_text("AMSF is how a frame begins")
    assert "notes.txt: it is not a frame" in ams_command("import", "notes.txt", code=1).stderr


def test_a_shard_that_cannot_be_written_is_one_line_and_loses_nothing(store_writer):
    send_numbered(store_writer, 1000)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    (line,) = run([*AMS, "stage", "--until-idle"], code=1, preexec_fn=limit).stderr.splitlines()
    assert "File too large" in line and not list(store_writer.root.glob("candidates/*/*"))
    assert_each_once(store_writer, 1000)
