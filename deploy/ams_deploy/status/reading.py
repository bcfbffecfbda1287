"""Gathers a `Status` from a store, which a run may be writing to."""

import math
import time
from pathlib import Path

from ams.domain.meter import Meter
from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance
from ams.errors import StoreError
from ams.store import POSTGRES_FILE, quarantine
from ams.store.archive import Archive
from ams.store.database import SQLITE_FILE
from ams.store.history import Service, Total
from ams.store.pulse import Role, is_alive
from ams.store.runs import Run
from ams_deploy.models import is_provisional
from ams_deploy.status.facts import (
    DomainFacts,
    ModelStatus,
    RunFacts,
    ServiceFacts,
    State,
    Status,
    UnderWay,
)
from ams_deploy.summary import spooled_frames
from ams_orchestrator.ledger import Ledger
from ams_orchestrator.promotion import read_progress

_RUN_SILENCE_SECONDS = 45.0  # more than the longest wait between a rank's reports
_STORE_MARKS = (
    SQLITE_FILE,
    POSTGRES_FILE,
    "candidates",
    "exchange",
    "spool",
    "identity",
    "work/jobs",
)


def open_to_inspect(store: Path) -> Archive:
    """Opening a store makes its folders, which must not happen in some other folder."""
    if any(store.iterdir()) and not any((store / name).exists() for name in _STORE_MARKS):
        raise StoreError(f"{store.absolute()} is not a store; name one with --store")
    return Archive(store)


def read_status(archive: Archive, wanted: str | None = None) -> Status:
    """Of the newest run, or of the one whose id begins with `wanted`."""
    now, quarantined = time.time(), quarantine.survey(archive.root)
    with archive.catalog.reading() as catalog:
        history, known = catalog.history, catalog.domains()
        runs = history.runs()
        run = _choose(runs, wanted)
        totals = history.totals(run.id) if run else {}
        by_rank = history.seconds_by_rank(run.id) if run else {}
        at_once = history.processes_at_once(run.id) if run else {}
        monitors = history.monitors(run.id) if run else Meter()
        services = _beside(run, runs, history.services())
        tolerances = {name: catalog.tolerance(domain) for name, domain in known.items()}
        stored = {name: catalog.arrivals(name, 0)[0] for name in known}
        rounds = {name: history.trainings(name, 1) for name in known}
    lately, lately_seconds = _last_quarter(totals)
    past, pins = read_progress(archive), archive.pins()
    under_way = {
        name: UnderWay(round.job, round.steps[0], now - round.request.asked)
        for name, round in Ledger.read(archive).rounds.items()
    }
    domains = []
    for name in sorted({*known, *quarantined.rows}):
        tolerance = tolerances.get(name)
        domains.append(
            DomainFacts(
                name,
                tolerance,
                totals[name].stats if name in totals else Stats(),
                lately.get(name, Stats()),
                totals[name].processes if name in totals else 0,
                by_rank.get(name, {}),
                _in_use(archive, name, tolerance, pinned=name in pins),
                stored.get(name, 0),
                quarantined.rows[name],
                past.get(name),
                next(iter(rounds.get(name, ())), None),
                under_way.get(name),
                known[name].schema if name in known else None,
                at_once.get(name, 1.0),
            )
        )
    looks = sorted((each.heard, each.waiting) for each in services if each.waiting is not None)
    return Status(
        archive.root,
        now,
        _run_facts(run, now) if run else None,
        [each.id for each in runs],
        domains,
        lately_seconds,
        {role: facts for role in Role if (facts := _service_facts(services, role, now))},
        monitors,
        archive.directory.waiting(),
        looks[-1][1] if looks else None,
        spooled_frames(archive.root),
        quarantined.frames,
        quarantined.reasons,
    )


def _choose(runs: list[Run], wanted: str | None) -> Run | None:
    if wanted is None:
        return runs[0] if runs else None
    found = [run for run in runs if run.id == wanted]
    found = found or [run for run in runs if run.id.startswith(wanted)]
    if len(found) != 1:
        problem = "several runs that begin with" if found else "no run"
        listed = ", ".join(run.id for run in (found or runs)[:20]) or "none"
        raise StoreError(f"the store has {problem} {wanted!r}; it has {listed}")
    return found[0]


def _run_facts(run: Run, now: float) -> RunFacts:
    code = run.facts.get("code")
    if code is not None:
        state = State.FAILED if code else State.ENDED
    elif now - run.heard < _RUN_SILENCE_SECONDS:
        state = State.RUNNING
    else:
        state = State.LOST if run.facts else State.QUIET
    return RunFacts(run.id, state, run.began, run.heard - run.began, **run.facts)


def _beside(run: Run | None, runs: list[Run], services: list[Service]) -> list[Service]:
    """Those that lived during the run, or after it and before the next."""
    if not run:
        return services
    until = min((each.began for each in runs if each.began > run.heard), default=math.inf)
    return [each for each in services if each.heard >= run.began and each.began < until]


def _service_facts(services: list[Service], role: Role, now: float) -> ServiceFacts | None:
    lives, meter = [each for each in services if each.role == role], Meter()
    for each in lives:
        meter.merge(each.meter)
    stopped = sum(each.stopped for each in lives)
    running = sum(is_alive(each, now) for each in lives)
    seconds = sum(each.heard - each.began for each in lives)
    died = len(lives) - stopped - running
    return ServiceFacts(running, stopped, died, seconds, meter) if lives else None


def _last_quarter(totals: dict[str, Total]) -> tuple[dict[str, Stats], float]:
    """Each domain's counts, and the seconds that the processes lived."""
    lines = {name: total.timeline for name, total in totals.items() if len(total.timeline.sums)}
    if not lines:
        return {}, 0.0
    start = min(line.edges()[0] for line in lines.values())
    end = max(line.edges()[-1] for line in lines.values())
    widest = max(line.width for line in lines.values())
    found = {
        name: line.since(end - max((end - start) / 4, 2 * widest)) for name, line in lines.items()
    }
    # Threads, or jobs that each have a domain of their own, add up to more than any one life.
    busy = sum(stats.total_seconds for stats, _ in found.values())
    lived = max(busy, *(seconds for _, seconds in found.values()))
    return {name: stats for name, (stats, _) in found.items()}, lived


def _in_use(
    archive: Archive, domain: str, tolerance: Tolerance | None, *, pinned: bool
) -> ModelStatus | None:
    if not (model := archive.model_in_use(domain)):
        return None
    calibrated = not tolerance or bool(model.tolerance and model.tolerance.covers(tolerance))
    return ModelStatus(model.card.version, pinned, calibrated, is_provisional(model))
