import socket

import pytest

from support import run, script

PROGRAM = """
    import logging, ams
    ams.Executor("d", rtol=1e-3)
    for level in (logging.DEBUG, logging.INFO, logging.WARNING):
        logging.getLogger("ams.part").log(level, "at %d", level)
"""


@pytest.mark.parametrize(
    ("environment", "rank"),
    [
        ({}, 0),
        ({"SLURM_PROCID": "3"}, 3),
        ({"SLURM_PROCID": "3", "FLUX_TASK_RANK": "5"}, 5),
        ({"SLURM_PROCID": "0", "PMI_RANK": "7"}, 7),
    ],
)
def test_each_rank_has_its_own_file(tmp_path, monkeypatch, environment, rank):
    settings = {"AMS_LOG_LEVEL": "Info", "AMS_LOG_DIR": "logs", "AMS_LOG_PREFIX": "sim"}
    for name, value in (settings | environment).items():
        monkeypatch.setenv(name, value)
    assert run(script(PROGRAM)).stderr == ""
    host = socket.gethostname()
    lines = (tmp_path / "logs" / f"sim.{host}.{rank}.log").read_text().splitlines()
    assert [line[-5:] for line in lines] == ["at 20", "at 30"]
    assert lines[0].startswith(f"[AMS:INFO:{host}:{rank}:")


def test_by_default_only_warnings_show():
    assert run(script(PROGRAM)).stderr == "at 30\n"


def test_bad_settings_are_named_and_stop_nothing(monkeypatch):
    monkeypatch.setenv("AMS_LOG_LEVEL", "loud")
    monkeypatch.setenv("AMS_LOG_DIR", "program.py")
    errors = run(script(PROGRAM)).stderr
    assert "AMS_LOG_LEVEL is 'loud', but must be debug, info, warning, error" in errors
    assert "cannot write the log to program.py" in errors and "at 30" in errors
