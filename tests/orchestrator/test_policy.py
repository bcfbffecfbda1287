from dataclasses import replace

import pytest

from ams.data.tolerance import Tolerance
from ams.store.training import Metrics, TrainingResult
from ams_orchestrator.policy import (
    DomainPhase,
    DomainSnapshot,
    TrainingProgress,
    after_failure,
    after_result,
    beats,
    effort,
    phase,
)

TOLERANCE = Tolerance.of(1e-3, 0, 0.01)
SEEN = DomainSnapshot(
    TOLERANCE,
    rows=5000,
    new_misses=0,
    seconds_per_row=1e-3,
    miss_share=0.0,
    new_audits=0,
    new_violations=0,
    now=100.0,
)
TRAINED = TrainingProgress(tolerance=TOLERANCE, seconds=2.0, miss_share=0.01)


def merit(answered, violations=0, error=0.0, **more):
    return Metrics(rows=300, answered=answered, violations=violations, error=error, **more)


@pytest.mark.parametrize(
    ("progress", "changes", "wanted"),
    [
        (TrainingProgress(), {"rows": 1649}, DomainPhase.COLLECTING),
        (TrainingProgress(), {"rows": 1650}, DomainPhase.DUE),
        (TrainingProgress(), {"tolerance": None}, DomainPhase.COLLECTING),
        (TRAINED, {}, DomainPhase.RESTING),
        (TRAINED, {"new_misses": 300}, DomainPhase.RESTING),
        (TRAINED, {"new_misses": 500}, DomainPhase.DUE),
        (TRAINED, {"new_misses": 500, "seconds_per_row": 1e-6}, DomainPhase.RESTING),
        (TRAINED, {"new_misses": 2000, "seconds_per_row": 0}, DomainPhase.DUE),
        (TRAINED, {"tolerance": Tolerance.of(1e-4, 0, 0.01)}, DomainPhase.DUE),
        (TRAINED, {"new_audits": 300, "new_violations": 3}, DomainPhase.DUE),
        (TRAINED, {"new_audits": 3000, "new_violations": 3}, DomainPhase.RESTING),
    ],
)
def test_when_training_is_due(progress, changes, wanted):
    assert phase(progress, replace(SEEN, **changes)) is wanted


def test_rounds_that_do_not_help_come_later_and_try_harder_until_the_inputs_move():
    seen, progress = replace(SEEN, new_misses=500), TRAINED
    for _ in range(3):
        result = TrainingResult(through=1, seconds=2.0, trained=True, incumbent=merit(297))
        progress = after_result(progress, TOLERANCE, result, promoted=False, now=0)
    assert phase(progress, seen) is DomainPhase.RESTING and effort(progress, seen) > 2
    assert phase(progress, replace(seen, new_misses=4000)) is DomainPhase.DUE
    moved = replace(seen, miss_share=0.5)
    assert phase(progress, moved) is DomainPhase.DUE and effort(progress, moved) == 1


def test_failed_jobs_are_retried_after_a_growing_wait():
    progress, waits = TrainingProgress(), []
    for _ in range(4):
        progress = after_failure(progress, "killed", now=0)
        times = (tenth / 10 for tenth in range(1000))
        waits.append(
            next(t for t in times if phase(progress, replace(SEEN, now=t)) is DomainPhase.DUE)
        )
    assert waits == [0.5, 1, 2, 4]


@pytest.mark.parametrize(
    ("candidate", "incumbent", "wins"),
    [
        (merit(100), None, True),
        (merit(280), merit(270), True),
        (merit(270), merit(280), False),
        (merit(300), merit(300), False),
        (merit(300, error=-1), merit(300), True),
        (merit(200), merit(300, violations=30), True),
        (merit(300, violations=30), merit(200), False),
        (merit(300, violations=30), None, False),
        (merit(0, error=0.5, adaptive=True), merit(200), True),
        (merit(100, error=1, adaptive=True), merit(200), False),
        (merit(300, error=1, adaptive=True), merit(200), True),
        # The physics has changed in a region, and the old model is far more accurate elsewhere.
        (merit(299, error=-3, adaptive=True), merit(300, violations=30, error=-5), True),
        (merit(0, error=0.3, adaptive=True), merit(300, violations=30, error=-5), False),
    ],
)
def test_promotion(candidate, incumbent, wins):
    assert beats(candidate, incumbent, 0.01) is wins
