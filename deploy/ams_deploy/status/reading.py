"""Gathers a `StoreStatus` from a store, which a run may be writing to."""

import math
import time
from pathlib import Path

from ams.data.meter import Meter
from ams.data.stats import Stats
from ams.data.tolerance import Tolerance
from ams.errors import StoreError
from ams.store import POSTGRES_FILE, quarantine
from ams.store.database import SQLITE_FILE
from ams.store.heartbeat import ServiceRole, is_alive
from ams.store.history import DomainTotals, ServiceRecord
from ams.store.runs import RunRecord
from ams.store.writer import StoreWriter
from ams_deploy.models import is_provisional
from ams_deploy.status.records import (
    DomainStatus,
    ModelStatus,
    RoundInProgress,
    RunState,
    RunStatus,
    ServiceStatus,
    StoreStatus,
)
from ams_deploy.summary import spooled_frames
from ams_orchestrator.promotion import read_progress
from ams_orchestrator.state import OrchestratorState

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


def open_to_inspect(store: Path) -> StoreWriter:
    """Open a store, but refuse any other folder, in which opening would create a store."""
    if any(store.iterdir()) and not any((store / name).exists() for name in _STORE_MARKS):
        raise StoreError(f"{store.absolute()} is not a store; name one with --store")
    return StoreWriter(store)


def read_status(store: StoreWriter, wanted: str | None = None) -> StoreStatus:
    """The status of the newest run, or of the one whose id begins with `wanted`."""
    now, quarantined = time.time(), quarantine.summarise(store.root)
    with store.catalog.reading() as catalog:
        history, known = catalog.history, catalog.domains()
        runs = history.runs()
        run = _choose(runs, wanted)
        totals = history.totals(run.id) if run else {}
        by_rank = history.seconds_by_rank(run.id) if run else {}
        concurrent = history.concurrent_processes(run.id) if run else {}
        monitors = history.monitors(run.id) if run else Meter()
        services = _services_of_run(run, runs, history.services())
        tolerances = {name: catalog.tolerance(domain) for name, domain in known.items()}
        stored = {name: catalog.count_candidates(name, 0)[0] for name in known}
        rounds = {name: history.rounds(name, 1) for name in known}
    recent, recent_seconds = _last_quarter(totals)
    past, pins = read_progress(store), store.pins()
    current_round = {
        name: RoundInProgress(round.job, round.steps[0], now - round.request.asked)
        for name, round in OrchestratorState.read(store).rounds.items()
    }
    domains = []
    for name in sorted({*known, *quarantined.rows}):
        tolerance = tolerances.get(name)
        domains.append(
            DomainStatus(
                name,
                tolerance,
                totals[name].stats if name in totals else Stats(),
                recent.get(name, Stats()),
                totals[name].processes if name in totals else 0,
                by_rank.get(name, {}),
                _in_use(store, name, tolerance, pinned=name in pins),
                stored.get(name, 0),
                quarantined.rows[name],
                past.get(name),
                next(iter(rounds.get(name, ())), None),
                current_round.get(name),
                known[name].schema if name in known else None,
                concurrent.get(name, 1.0),
            )
        )
    queue_depths = sorted(
        (each.heard, each.waiting) for each in services if each.waiting is not None
    )
    return StoreStatus(
        store.root,
        now,
        _run_status(run, now) if run else None,
        [each.id for each in runs],
        domains,
        recent_seconds,
        {role: facts for role in ServiceRole if (facts := _service_status(services, role, now))},
        monitors,
        store.directory.waiting(),
        queue_depths[-1][1] if queue_depths else None,
        spooled_frames(store.root),
        quarantined.frames,
        quarantined.reasons,
    )


def _choose(runs: list[RunRecord], wanted: str | None) -> RunRecord | None:
    if wanted is None:
        return runs[0] if runs else None
    found = [run for run in runs if run.id == wanted]
    found = found or [run for run in runs if run.id.startswith(wanted)]
    if len(found) != 1:
        problem = "several runs that begin with" if found else "no run"
        listed = ", ".join(run.id for run in (found or runs)[:20]) or "none"
        raise StoreError(f"the store has {problem} {wanted!r}; it has {listed}")
    return found[0]


def _run_status(run: RunRecord, now: float) -> RunStatus:
    code = run.facts.get("code")
    if code is not None:
        state = RunState.FAILED if code else RunState.ENDED
    elif now - run.heard < _RUN_SILENCE_SECONDS:
        state = RunState.RUNNING
    else:
        state = RunState.LOST if run.facts else RunState.QUIET
    return RunStatus(run.id, state, run.began, run.heard - run.began, **run.facts)


def _services_of_run(
    run: RunRecord | None, runs: list[RunRecord], services: list[ServiceRecord]
) -> list[ServiceRecord]:
    """The services that ran during the run, or after it and before the next."""
    if not run:
        return services
    until = min((each.began for each in runs if each.began > run.heard), default=math.inf)
    return [each for each in services if each.heard >= run.began and each.began < until]


def _service_status(
    services: list[ServiceRecord], role: ServiceRole, now: float
) -> ServiceStatus | None:
    instances, meter = [each for each in services if each.role == role], Meter()
    for each in instances:
        meter.merge(each.meter)
    stopped = sum(each.stopped for each in instances)
    running = sum(is_alive(each, now) for each in instances)
    seconds = sum(each.heard - each.began for each in instances)
    died = len(instances) - stopped - running
    return ServiceStatus(running, stopped, died, seconds, meter) if instances else None


def _last_quarter(totals: dict[str, DomainTotals]) -> tuple[dict[str, Stats], float]:
    """Each domain's counts in the run's last quarter, and the processes' seconds in it."""
    lines = {name: total.timeline for name, total in totals.items() if len(total.timeline.sums)}
    if not lines:
        return {}, 0.0
    start = min(line.edges()[0] for line in lines.values())
    end = max(line.edges()[-1] for line in lines.values())
    widest = max(line.width for line in lines.values())
    found = {
        name: line.since(end - max((end - start) / 4, 2 * widest)) for name, line in lines.items()
    }
    # With threads, or jobs that each have their own domain, the time in calls can exceed any one
    # domain's process time.
    busy = sum(stats.total_seconds for stats, _ in found.values())
    lived = max(busy, *(seconds for _, seconds in found.values()))
    return {name: stats for name, (stats, _) in found.items()}, lived


def _in_use(
    store: StoreWriter, domain: str, tolerance: Tolerance | None, *, pinned: bool
) -> ModelStatus | None:
    if not (model := store.model_in_use(domain)):
        return None
    calibrated = not tolerance or bool(model.tolerance and model.tolerance.covers(tolerance))
    return ModelStatus(model.card.version, pinned, calibrated, is_provisional(model))
