"""`ams status`. test_report.py follows a real run with it."""

import json
import os
import pty
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import ams
import stories
from ams.core.binding import MIN_RATE
from ams.data.meter import Meter
from ams.data.tolerance import Tolerance
from ams.store.history import RoundRecord
from ams.store.maintenance import move_to_postgres
from ams_deploy.status.bottlenecks import find_bottlenecks
from ams_deploy.status.records import (
    DomainStatus,
    ModelStatus,
    RoundInProgress,
    RunState,
    RunStatus,
    StoreStatus,
)
from ams_deploy.status.units import duration
from ams_orchestrator.policy import TrainingProgress
from stories import HOSTILE, Story, counts, say, stream
from support import AMS, linear_model


def document(*words):
    return json.loads(say("status", "--json", *words))


def causes(found):
    return [limit["cause"] for limit in found["limits"]]


@pytest.mark.parametrize("catalog", ["sqlite", "postgres"])
def test_a_failed_run_with_hostile_names(store, request, catalog, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    if catalog == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    stories.failed_run(store)
    found, text = document(), say("status")
    wide, single = (found["domains"][name] for name in HOSTILE)
    missed = {name: count for name, count in wide["misses"].items() if count}
    assert missed == {"no_model": 1000, "novel": 50, "not_finite": 5, "audits": 30}
    assert (wide["rows"], wide["violations"], wide["dropped_rows"]) == (1985, 9, 77)
    assert (single["quarantined_rows"], single["last_round"]["failed"]) == (12, True)
    assert found["run"]["state"] == "failed" and 0 < wide["violation_bound"] <= 1
    assert causes(found)[:5] == ["failed", "quarantine", "dropped", "training_fails", "no_model"]
    assert text.replace("\n", "").isprintable() and text.startswith("failed with code 139")
    assert "no model 1,000, novel 50, uncertain 0, not finite 5, audit 30" in text
    assert "Audits withdrew" not in text and "The first model needs 600 stored rows" in text


def test_the_limit_is_that_of_now_and_the_start_is_an_aside(store):
    story = Story(store)
    early, late = counts(0, 1, no_model=100), counts(900, 0.7, novel=70, models=[1])
    for rank in range(3):
        story.rank(stream(), [early] * 6 + [late] * 6 if rank else [early] * 3, rank)
    store_writer = story.staged()
    model = replace(linear_model([[1, 1]]), schema=stream().schema)
    store_writer.publish("d", store_writer.add_model("d", model, {}))
    found = document()
    assert causes(found) == ["novel", "outside", "start"] and found["run"]["state"] == "quiet"
    assert [limit["share"] for limit in found["limits"][:2]] == pytest.approx([0.7, 0.3])
    assert found["domains"]["d"]["share_lately"] == pytest.approx(900 / 970)
    assert found["domains"]["d"]["model"] == {"version": 1, "pinned": False, "calibrated": True}


def test_runs_are_chosen_by_the_start_of_their_id_and_a_silent_one_is_lost(store):
    for ago, run in [(900, "abc"), (500, "abd"), (0, "x")]:
        Story(store, ago, run).launcher()
    assert (document()["runs"], document()["run"]["state"]) == (["x", "abd", "abc"], "running")
    assert causes(document("--run", "abc")) == ["lost", "no_calls"]
    for wanted, problem in [
        ("ab", "several runs .* abd, abc$"),
        ("q", "no run 'q'; it has x, abd"),
    ]:
        with pytest.raises(ams.AMSError, match=problem):
            say("status", "--run", wanted)


def test_frames_that_nobody_stages(store):
    Story(store).rank(stream(), [counts(no_model=5)])
    (store / "spool/default/a").mkdir(parents=True)
    (store / "spool/default/a/1.frame").touch()
    found = document()
    assert found["frames"] == {"in_folder": 1, "in_broker": None, "spooled": 1, "quarantined": 0}
    assert causes(found) == ["no_stager", "spool"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("status --store typo", "there is no store at .*typo"),
        ("report --store typo", "there is no store at .*typo"),
        ("status --store .", "is not a store"),
        ("report --store empty -o empty", "empty: it is not a regular file"),
        ("report --store empty -o file/r.html", "cannot write the report to file/r.html"),
    ],
)
def test_a_wrong_path_is_named_and_nothing_is_made(tmp_path, line, problem):
    Path("file").touch()
    Path("empty").mkdir()
    with pytest.raises(ams.AMSError, match=problem):
        say(*line.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "file"]


def test_watching_on_a_small_screen_keeps_the_ending_and_stops_with_the_run(store, spawn):
    story = Story(store, ago=1)
    story.rank(stream(), [counts(0, 1, no_model=5)])
    story.staged(), story.launcher()
    master, terminal = pty.openpty()
    size = {"TERM": "xterm", "LINES": "14", "COLUMNS": "70"}
    watcher = spawn([*AMS, "status", "--watch"], stdout=terminal, env=os.environ | size)
    os.close(terminal)
    screen = b""
    while b"what limits" not in screen:
        screen += os.read(master, 4096)
    story.launcher(code=0)
    with suppress(OSError):
        while data := os.read(master, 4096):
            screen += data
    os.close(master)
    _, first, *_, last = (each.splitlines() for each in screen.decode().split("\x1b[H\x1b[2J"))
    assert watcher.wait() == 0 and first[0].startswith("running") and last[0].startswith("ended")
    assert len(first) < 14 < len(last) and max(map(len, first)) <= 70


MODEL = ModelStatus(3, pinned=False, calibrated=True)
NO_MODEL, NOVEL, UNSURE = (counts(10, 1, **{why: 5}) for why in ("no_model", "novel", "uncertain"))


@pytest.mark.parametrize(
    ("stats", "facts", "mode", "advice"),
    [
        (NO_MODEL, {"tolerance": None}, "learn", "give the routine an `rtol`"),
        (NO_MODEL, {}, "collect", "`ams train` makes a new model"),
        (NO_MODEL, {}, "", "start `ams orchestrate`"),
        (NO_MODEL, {"stored_rows": 9}, "learn", "needs 80 stored rows, and there are 9"),
        (
            NO_MODEL,
            {"progress": TrainingProgress(problem="noise", advice=("a",))},
            "learn",
            "noise. a.",
        ),
        (NO_MODEL, {"current_round": RoundInProgress("j", "fit", 2)}, "learn", "began 2 s ago"),
        (NO_MODEL, {"model": MODEL}, "learn", "Model 3 is ready"),
        (replace(NO_MODEL, models=[1, 2], withdrawn=[1, 2]), {"model": MODEL}, "learn", "2 of 2"),
        (replace(NO_MODEL, withdrawn=[3]), {"model": MODEL}, "learn", "withdrew model 3"),
        (NOVEL, {"model": replace(MODEL, pinned=True)}, "learn", "pin --release"),
        (NOVEL, {"model": MODEL}, "frozen", "a run in the mode `learn`"),
        (NOVEL, {"last_round": RoundRecord(0, phases={"fit": 4})}, "learn", "last round took 4 s"),
        (
            NOVEL,
            {"last_round": RoundRecord(0, phases={"wait for the job": 90})},
            "learn",
            "reserve",
        ),
        (UNSURE, {"progress": TrainingProgress(advice=("try atol=1",))}, "learn", "try atol=1."),
        (UNSURE, {"progress": TrainingProgress(setbacks=5)}, "learn", "stopped gaining"),
        (counts(round(1 / MIN_RATE), 1, audits=1), {}, "learn", "their lowest rate"),
        (counts(900, 1, audits=100), {}, "learn", f"fall to {MIN_RATE:.2%}"),
        (counts(80, overhead=1), {}, "learn", "A call has 8 rows"),
        (counts(80, predict_seconds=1), {}, "learn", "faster kernel"),
        (counts(80, collect_seconds=1), {}, "learn", "AMS_COLLECT_RATE"),
        (counts(0, 1, too_cheap=5), {}, "learn", "Wrap a larger part"),
        (counts(0, 1, passed_over=5), {}, "learn", "more rows in each call"),
        (counts(0, 1, bypassed=5), {}, "learn", "Pass what varies as a field"),
        (counts(0, 1, recomputed=5), {}, "learn", "not among its inputs"),
        (counts(0, 1, not_finite=5), {}, "learn", "NaN"),
        (counts(9, 0.1, audits=1), {}, "learn", "hydro has taken the most"),
    ],
)
def test_each_limit_has_its_remedy(stats, facts, mode, advice):
    facts = {"tolerance": Tolerance.of(1e-3, 0, 0.01), "stored_rows": 10**6} | facts
    run, monitors = RunStatus("r", RunState.RUNNING, 0, 60, mode=mode), Meter()
    monitors.add_time("output", 1), monitors.add_time("hydro", 2)
    domains = [DomainStatus("d", stats=stats, recent=stats, **facts)]
    status = StoreStatus(Path(), 60, run, domains=domains, recent_seconds=1.2, monitors=monitors)
    assert advice in find_bottlenecks(status)[0].advice


def test_durations():
    seconds = (0, 3e-8, 0.0009996, 0.25, 59, 601, 4e6)
    words = ["0 s", "30 ns", "1,000 us", "250 ms", "59 s", "10 min", "1,111 h"]
    assert list(map(duration, seconds)) == words
