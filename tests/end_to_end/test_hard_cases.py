"""Quick forms of the benchmark's hard cases, side by side in one run. Every answer is checked."""

import json
import re
import sys

import numpy as np

from support import ROOT, ams_command

SIMULATION = [sys.executable, ROOT / "benchmarks" / "hard_cases" / "simulation.py"]


def keep_the_promise(*words, share):
    """Each case must also have this `share` of its last third answered."""
    results = json.loads(ams_command("run", "--", *SIMULATION, *words).stdout)
    for name, result in results.items():
        counts = np.array(result["counts"])
        _, answers, wrong, distinct, distinct_wrong, *_ = counts.sum(axis=0)
        assert wrong <= 0.01 * answers and distinct_wrong <= 0.01 * distinct, name
        rows, answers, *_, rare, rare_wrong = counts[-len(counts) // 3 :].sum(axis=0)
        assert answers > share * rows and rare_wrong <= 0.1 * rare, name


def test_inputs_or_physics_that_change():
    cases = ("drift", "jump and return", "change everywhere", "change in a region")
    keep_the_promise(*cases, "--length", 0.3, share=0.6)


def test_unkind_functions_and_columns():
    cases = ("kink", "jump", "zero crossing", "ten decades", "odd columns", "identical rows")
    keep_the_promise(*cases, "--length", 0.15, share=0.6)


def test_rare_events_and_failures_reach_the_physics():
    keep_the_promise("hot spot", "failures", "classes", "--length", 0.4, share=0.85)


def test_cells_that_creep_and_ranks_that_differ():
    keep_the_promise("creeping cells", "one hard rank", "--length", 0.3, share=0.7)


def test_the_summary_says_why_there_is_no_model():
    cases = {"noise": "has noise", "hidden input": "has noise", "beyond precision": "float32"}
    done = ams_command("run", "--", *SIMULATION, *cases, "--length", 0.012)
    for name, words in cases.items():
        note = re.search(rf"(?s)\n{name}\n.*?  note (.*?)(\n\S|$)", done.stderr)[1]
        assert words in " ".join(note.split())
