"""`ams report` in a browser, and one real run as `ams status` and the report show it."""

import json
import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import stories
from ams.data.rows import Reason
from ams.store.writer import StoreWriter
from ams_deploy.report.page import render
from ams_deploy.report.sampling import sample_inputs
from browser import look_at
from stories import HOSTILE, MARKUP, Story, say, stream
from support import AMS, script

SIMULATION = """
    import json, os, sys, time, numpy as np, ams

    @ams.surrogate("eos", rtol=1e-3)
    def eos(density, energy):
        time.sleep(1e-4 * len(density))  # the cost of the physics
        return np.exp(density * energy), 2 + np.sin(density)

    random = np.random.default_rng(0)
    while not (eos.stats().surrogate_rows > 20_000 and os.path.exists("seen")):
        with ams.AMSMonitor("step"):
            density, energy = random.random((2, 500))
            energy[:1] += 50 * bool(eos.stats().models)
            eos(density, energy)
    print(json.dumps(eos.stats().to_json()))
"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A run that goes on until `ams status --watch` has seen it with all its services."""
    folder = tmp_path_factory.mktemp("real")
    store = StoreWriter(folder / "ams-store").root
    plain = {name: value for name, value in os.environ.items() if not name.startswith("AMS_")}
    options = {"cwd": folder, "env": plain, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(
            [*AMS, "run", "--", *script(SIMULATION, folder / "sim.py")], **options
        ) as run,
        subprocess.Popen([*AMS, "status", "--watch", "--json"], **options) as watcher,
    ):
        try:
            watched = []
            for line in watcher.stdout:
                watched.append(found := json.loads(line))
                if found["run"] and found["domains"] and len(found["services"]) == 2:
                    (folder / "seen").touch()
            stats = json.loads(run.stdout.read())
            assert (run.wait(), watcher.wait()) == (0, 0)
        finally:
            run.terminate(), watcher.terminate()
    return SimpleNamespace(store=store, stats=stats, watched=watched)


@pytest.fixture(scope="module")
def seen(real, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    say("report", "--store", real.store, "-o", folder / "real.html")
    pages = {
        "real": (folder / "real.html").read_text(),
        "empty": render(StoreWriter(folder / "empty"), None),
        "failed": render(stories.failed_run(folder / "failed"), None),
        "many": render(stories.many_ranks(folder / "many"), None),
    }
    return look_at(pages, folder)


def words_in(page, title):
    return [word for plot in page["plots"] if plot["title"] == title for word in plot["words"]]


def test_a_watcher_sees_the_run_and_ends_with_its_exact_counts(real):
    # Rows can register their domain a moment before anything has recorded the run.
    begun = (each for each in real.watched if each["run"] and each["domains"])
    during = next(each for each in begun if len(each["services"]) == 2)
    assert during["run"]["state"] == "running" and during["services"]["stager"]["running"] == 1
    last, stats = real.watched[-1], real.stats
    eos, services = last["domains"]["eos"], last["services"]
    assert (last["run"]["state"], last["run"]["code"]) == ("ended", 0)
    assert last["run"]["command"].endswith(" sim.py") and "/" not in last["run"]["command"]
    assert (eos["rows"], eos["surrogate_rows"]) == (stats["rows"], stats["surrogate_rows"])
    assert eos["misses"] == {name: stats[name] for name in eos["misses"]}
    assert sum(eos["misses"].values()) == eos["stored_rows"] == services["stager"]["counts"]["rows"]
    assert last["monitors"]["timers"]["step"]["calls"] == stats["calls"]
    assert all(seconds > 0 for seconds in eos["seconds"].values())
    assert {"wait for the job", "read", "select"} <= eos["last_round"]["phases"].keys()
    assert {"survey", "tend jobs", "promote"} <= services["orchestrator"]["timers"].keys()
    assert services["orchestrator"]["counts"]["models"] >= eos["model"]["version"] >= 1
    assert last["limits"][0]["share"] > 0


def test_no_page_runs_or_fetches_anything_or_is_wider_than_its_window(seen):
    for name, page in seen.items():
        assert not (page["ran"] or page["outside"] or page["fetched"]), name
        assert page["overflow"] == [0, 0], name
        assert all(plot["height"] > 80 for plot in page["plots"]), name


def test_a_real_run_has_every_plot_and_its_cards(seen, real):
    page = seen["real"]
    wanted = {
        "The surrogate's share": {"100%", "new model", str(real.stats["models"][0])},
        "Time per call": {"the physics alone", "new model"},
        "Why rows went to the physics": {"no model", "audit"},
        "Audit errors against the tolerance": {"result[0]", "result[1]", "tolerance"},
        "Where the misses lie": {"density", "energy", "novel", "audit"},
        "The misses along each input": {"density", "energy"},
        "Training curves": {"became a model"},
        "Time of each round": {"fit", "calibrate"},
        "Where the time went": {"rank 0", "network"},
    }
    assert [plot["title"] for plot in page["plots"]] == list(wanted)
    for title, words in wanted.items():
        assert words <= set(words_in(page, title)), title
    (in_use,) = (card for card in page["cards"] if "in use" in card)
    for fact in ("rows trained on", "bound at 95%", "training took", "multiply-adds a row"):
        assert fact in in_use
    assert f"of {real.stats['rows']:,} rows" in page["text"] and "Your monitors" in page["text"]


def test_an_empty_store_says_what_to_do(seen):
    assert "No run has reported" in seen["empty"]["text"] and not seen["empty"]["plots"]


def test_a_failed_run_says_so_and_names_stay_text(seen):
    page = seen["failed"]
    for words in ("failed with code 139", HOSTILE[0], r"\u202e🔥", "<script>window.hacked=1"):
        assert words in page["text"]
    assert "Every job has failed" in page["text"]
    errors = words_in(page, "Audit errors against the tolerance")
    assert "$a$[:, 0]" in errors and "worst of 9 more" in errors
    assert "密度" in words_in(page, "Where the misses lie")
    assert "cannot load the model" in page["cards"][0] and MARKUP in page["cards"][1]


def test_among_many_ranks_the_slow_one_shows(seen):
    text = seen["many"]["text"]
    assert "Rank 77 has spent" in text and "Of 300 ranks" in text and "stands for 2 ranks" in text
    assert "hours since the first call" in words_in(seen["many"], "Time per call")


def test_a_sample_has_the_rare_misses_and_no_rows_of_other_runs(store):
    earlier, story = Story(store, ago=500), Story(store, ago=5)
    earlier.rows(stream(), np.zeros((50, 2)), Reason.NOVEL)
    story.rows(stream(), np.ones((20_000, 2)), Reason.ACCEPTED)
    story.rows(stream(), np.full((3, 2), 2.0), Reason.NOVEL)
    with story.staged().catalog.reading() as catalog:
        shards = catalog.entries("d", "candidates")
    sample = sample_inputs(shards, 2, story.began, story.began + 5)
    assert sample[Reason.NOVEL].tolist() == [[2, 2]] * 3 and len(sample[Reason.ACCEPTED]) < 4000
    shards[0].path.unlink()
    assert sample_inputs(shards, 2, story.began, story.began + 5) == {}
