"""What limits the speed-up, and what to do about it. There is no I/O here.

Faults come first. Then the time of the run's last quarter is divided among its causes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ams.data.stats import MISSES, Stats
from ams.store.heartbeat import ServiceRole
from ams_deploy.status.records import DomainStatus, RunState, StoreStatus
from ams_deploy.status.remedies import remedy
from ams_deploy.status.units import duration, plural

_SHOWN = 3
_NOTABLE = 0.1  # of the time
_BACKLOG_FRAMES = 2000
_UNEVEN = 1.5  # the slowest rank over the mean
_STARTING_SECONDS = 10.0  # within which a run's services should have shown themselves


@dataclass(frozen=True)
class Bottleneck:
    """One thing that limits the speed-up. `share` is its part of the processes' time, if known."""

    cause: str
    problem: str
    advice: str
    domain: str | None = None
    share: float | None = None


def find_bottlenecks(status: StoreStatus) -> list[Bottleneck]:
    """The faults and then the costs, the largest first. There is always at least one."""
    costs = sorted(_costs(status), key=lambda bottleneck: -(bottleneck.share or 0))
    notable = costs[:1] + [each for each in costs[1:_SHOWN] if (each.share or 0) >= _NOTABLE]
    found = [*_run_faults(status), *_delivery_faults(status)]
    for domain in status.domains:
        found += _domain_faults(domain)
    found += notable
    if not (costs or {"no_stager", "spool"} & {bottleneck.cause for bottleneck in found}):
        found.append(_no_calls(status))
    for domain in status.domains:
        found += _whole_run_costs(domain)
    return found


def _run_faults(status: StoreStatus) -> Iterator[Bottleneck]:
    kept = "The rows and models so far are kept, and the next run goes on from them."
    if status.run and status.run.state is RunState.FAILED:
        advice = f"Its own output says why. {kept}"
        yield Bottleneck("failed", f"The run failed with code {status.run.code}.", advice)
    if status.run and status.run.state is RunState.LOST:
        problem = "The run fell silent without ending, so it was killed or its host was lost."
        yield Bottleneck("lost", problem, f"Look at the batch job's log. {kept}")


def _delivery_faults(status: StoreStatus) -> Iterator[Bottleneck]:
    waiting = status.in_folder + (status.in_broker or 0)
    run = status.run
    starting = bool(run and status.running and status.time - run.began < _STARTING_SECONDS)
    if waiting and not (status.is_serving(ServiceRole.STAGER) or starting):
        yield Bottleneck(
            "no_stager",
            f"No stager is running, so these figures lack {plural(waiting, 'waiting frame')}.",
            "Run `ams stage --until-idle`, and look again. `ams run` starts a stager itself.",
        )
    elif waiting > _BACKLOG_FRAMES:
        yield Bottleneck(
            "backlog",
            f"The stagers are {waiting:,} frames behind, so models learn from old rows.",
            "Start more stagers, or set AMS_COLLECT_RATE to store fewer rows.",
        )
    if status.spooled:
        yield Bottleneck(
            "spool",
            f"The spool holds {plural(status.spooled, 'frame')} that did not reach the broker.",
            "Run `ams doctor`. The ranks send them when it is back, or `ams import` stores them.",
        )
    if status.quarantined:
        reason = "".join(
            f"; the commonest reason is: {text}"
            for text, _ in status.quarantine_reasons.most_common(1)
        )
        yield Bottleneck(
            "quarantine",
            f"The quarantine holds {plural(status.quarantined, 'frame')}{reason}.",
            "Mend the cause, `ams import` the store's quarantine/ folder, and then delete it.",
        )


def _domain_faults(domain: DomainStatus) -> Iterator[Bottleneck]:
    if domain.stats.dropped:
        yield Bottleneck(
            "dropped",
            f"{domain.stats.dropped:,} rows were dropped for want of room on the disk.",
            "Free some space, raise AMS_SPOOL_MB, or set AMS_COLLECT_RATE to store fewer rows.",
            domain.name,
        )
    if (progress := domain.progress) and progress.failures:
        yield Bottleneck(
            "training_fails",
            f"Training has failed {plural(progress.failures, 'time')} in a row: {progress.problem}",
            "The store's logs/ folder has the job's output. `ams train` runs a round in view.",
            domain.name,
        )


def _costs(status: StoreStatus) -> Iterator[Bottleneck]:
    active = [domain for domain in status.domains if domain.recent.rows]
    if not (active and status.recent_seconds):
        return
    outside = 1.0
    for domain in active:
        outside -= domain.recent.total_seconds / status.recent_seconds
        for cause, seconds in _seconds_by_cause(domain.recent).items():
            if seconds > 0:
                share = seconds / status.recent_seconds
                what, advice = remedy(cause, domain, status)
                yield Bottleneck(
                    cause, f"{share:.0%} of the time goes to {what}.", advice, domain.name, share
                )
    if outside > 0:
        yield _outside(outside, status)


def _seconds_by_cause(stats: Stats) -> dict[str, float]:
    seconds = {cause: getattr(stats, cause) * stats.seconds_per_row for cause in MISSES}
    known = stats.physics_seconds + stats.predict_seconds + stats.collect_seconds
    return seconds | {
        "network": stats.predict_seconds,
        "collecting": stats.collect_seconds,
        "overhead": stats.total_seconds - known,
    }


def _outside(share: float, status: StoreStatus) -> Bottleneck:
    problem = f"{share:.0%} of the time is spent outside the wrapped routines."
    if share >= 0.5:
        problem += f" No surrogate for them can gain more than another {1 / share - 1:.0%}."
    compiled = any(domain.compiled for domain in status.domains)
    monitor = "`AMSMonitorStart` and `AMSMonitorStop`" if compiled else "`ams.AMSMonitor`"
    advice = f"Find the next costly routine with {monitor}, and wrap that too."
    if timers := status.monitors.timers:
        tag = max(timers, key=lambda name: timers[name].seconds)
        advice = (
            f"Wrap another routine. Of your monitors, {tag} has taken the most: "
            f"{duration(timers[tag].seconds)}."
        )
    return Bottleneck("outside", problem, advice, None, share)


def _no_calls(status: StoreStatus) -> Bottleneck:
    if not status.run:
        advice = "Start one with `ams run --store DIR -- COMMAND`."
        return Bottleneck("no_run", "No run has reported to this store.", advice)
    return Bottleneck(
        "no_calls",
        f"No wrapped routine has reported a call{' yet' * status.running}.",
        "Check that the program calls one, that it gives no warning that the physics answers "
        "instead, and that AMS_STORE or AMS_BROKER reaches its ranks.",
    )


def _whole_run_costs(domain: DomainStatus) -> Iterator[Bottleneck]:
    """Costs that show only over the whole run: the time before a model, and load imbalance."""
    stats, by_rank = domain.stats, domain.seconds_by_rank
    unlearnt = stats.no_model * stats.seconds_per_row
    learnt = domain.model and domain.recent.no_model < 0.01 * domain.recent.rows
    if learnt and unlearnt > 2 * _NOTABLE * stats.total_seconds:
        yield Bottleneck(
            "start",
            f"Earlier, {unlearnt / stats.total_seconds:.0%} of the time in calls had no model.",
            "Keep the store: the next run starts with the model.",
            domain.name,
        )
    if len(by_rank) > 1 and (mean := sum(by_rank.values()) / len(by_rank)):
        slowest = max(by_rank, key=by_rank.__getitem__)
        if by_rank[slowest] > _UNEVEN * mean:
            balancing = (
                "`AMSCreateDistributedExecutor` and `AMS_BALANCED`"
                if domain.compiled
                else "`ams.Executor(..., comm=comm, balance=True)`"
            )
            yield Bottleneck(
                "uneven",
                f"Rank {slowest} has spent {by_rank[slowest] / mean:.1f} times the mean in its "
                "calls, and the others may wait for it.",
                f"Share the physics with {balancing}.",
                domain.name,
            )
