"""`ams memory`."""

import json
from pathlib import Path

import pytest

import ams
from ams.memory.summary import summarise
from support import ams_command


def line(event, process, allocation, nbytes, allocator="pool", **changes):
    record = {"event": event, "step": 1, "operation": "d: ins[0]", "bytes": nbytes, "address": 64}
    record |= {"allocation": allocation, "allocator": allocator, "resource": "host", "rank": 0}
    return json.dumps(record | {"process": process, "deferred": False, "format": 1} | changes)


LINES = [
    line("allocation", "a", 1, 1000),
    line("allocation", "b", 1, 1200),
    line("allocation", "a", 2, 500),
    line("release", "a", 1, 1000, deferred=True),
    line("allocation", "a", 3, 700),
    line("allocation", "a", 4, 9, "HOST"),
    line("release", "a", 4, 9, "HOST"),
    line("release", "b", 1, 1200),
    line("release", "a", 3, 700),
]


def written(text, encoding="utf-8"):
    Path("memory.jsonl").write_bytes(text.encode(encoding))
    return Path("memory.jsonl")


def test_peaks_are_those_of_one_process_and_leaks_are_named():
    path = written("\n".join([*LINES, LINES[0][:30]]))
    shown = [text.split() for text in ams_command("memory", path, path).stdout.splitlines()]
    assert ["host", "pool", "1,500", "4", "3", "1", "500"] in shown
    assert ["host", "HOST", "9", "1", "1", "0", "0"] in shown and ["leaks:", "1"] in shown
    assert " ".join(shown[-2]).startswith("500 bytes from pool for d: ins[0], at 0x40")
    assert shown[-1][-1] == "memory.jsonl:10"
    (leak,) = json.loads(ams_command("memory", "--json", path).stdout)["leaks"]
    assert (leak["process"], leak["allocation"]) == ("a", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_that_an_editor_has_saved(encoding):
    wanted = summarise([written("\n".join(LINES))])
    assert summarise([written("\r\n\r\n".join(LINES), encoding)]) == wanted


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a,b\n1,2", "line 1: this is no record of a memory log"),
        ("[" * 100_000, "line 1: this is no record"),
        (f"{LINES[0]}\n{line('release', 'a', 1, 'many')}", "line 2: bytes must be of type int"),
        (line("step", "a", 1, 1, format=2), "the format is 2, and this AMS reads 1"),
    ],
    ids=range(4),
)
def test_other_files_are_refused(text, problem):
    with pytest.raises(ams.AMSError, match=problem):
        summarise([written(text)])
