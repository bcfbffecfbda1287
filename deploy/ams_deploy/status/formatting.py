"""A `StoreStatus` as tables of labels and text, for the terminal and for the report."""

import textwrap

from ams.data.meter import Meter
from ams.data.stats import MISSES
from ams.data.tolerance import Tolerance
from ams.escapes import printable
from ams_deploy.status.bottlenecks import Bottleneck, find_bottlenecks
from ams_deploy.status.records import DomainStatus, RunState, ServiceStatus, StoreStatus
from ams_deploy.status.units import amount, date, duration, plural
from ams_deploy.summary import figures, labelled

LabelledRows = list[tuple[str, str]]

_MONITORS_SHOWN = 10
_VALUES_SHOWN = 6
MISS_LABELS = {name: name.replace("_", " ") for name in MISSES} | {
    "audits": "audit",
    "recomputed": "after a failed audit",
}


def as_text(status: StoreStatus, width: int) -> str:
    sections = [(headline(status), run_table(status))]
    sections += [(domain.name, domain_table(domain, status)) for domain in status.domains]
    sections += [("services", service_table(status)), ("monitors", _monitor_table(status.monitors))]
    lines = []
    for title, table in sections:
        if table:
            lines += [printable(title), *labelled(table, width), ""]
    return "\n".join([*lines, *bottleneck_lines(find_bottlenecks(status), width)])


def bottleneck_lines(found: list[Bottleneck], width: int) -> list[str]:
    lines = ["what limits the speed-up"]
    for number, bottleneck in enumerate(found, start=1):
        about = f"{bottleneck.domain}: " if bottleneck.domain else ""
        for lead, text in (
            (f"{number:>3}. ", about + bottleneck.problem),
            ("     -> ", bottleneck.advice),
        ):
            words = printable(" ".join(text.split()))
            lines += textwrap.wrap(
                words, width, initial_indent=lead, subsequent_indent=" " * len(lead)
            )
    return lines


def headline(status: StoreStatus) -> str:
    if not (run := status.run):
        return "no run yet"
    took = duration(run.seconds)
    return {
        RunState.RUNNING: f"running for {duration(max(run.seconds, status.time - run.began))}",
        RunState.ENDED: f"ended after {took}",
        RunState.FAILED: f"failed with code {run.code} after {took}",
        RunState.LOST: f"fell silent after {took}",
        RunState.QUIET: f"no more reports after {took}",
    }[run.state]


def run_table(status: StoreStatus) -> LabelledRows:
    table = [("store", str(status.store))]
    if run := status.run:
        others = len(status.runs) - 1
        table += [
            ("run", run.id + f" (the store keeps {plural(others, 'other')})" * bool(others)),
            ("began", date(run.began)),
            ("command", run.command),
            ("mode", run.mode),
            *((f"job {name}", state) for name, state in run.jobs.items()),
        ]
    return [row for row in table if row[1]]


def domain_table(domain: DomainStatus, status: StoreStatus) -> LabelledRows:
    stats, table = domain.stats, LabelledRows()
    if stats.rows:
        ranks = plural(len(domain.seconds_by_rank), "rank")
        more = {"rows": f" in {plural(stats.calls, 'call')} on {ranks}"}
        if domain.recent.rows:
            more["by the surrogate"] = f"; {domain.recent.share:.1%} in the last quarter of the run"
        missed = ", ".join(
            f"{MISS_LABELS[name]} {stats[name]:,}"
            for name in MISSES
            if stats[name] or name in MISSES[:5]
        )
        found = figures(domain, status.overhead_per_domain)
        table = [(label, text + more.get(label, "")) for label, text in found]
        table.insert(3, ("by the physics", missed))
    else:
        table.append(("rows", "none in this run"))
    lost = f"{domain.quarantined_rows:,} quarantined, {stats.dropped:,} dropped"
    return [
        *table,
        ("tolerance", tolerance_text(domain.tolerance)),
        ("model in use", _model_text(domain)),
        ("stored rows", f"{domain.stored_rows:,}; {lost}"),
        ("training", _training_text(domain)),
    ]


def tolerance_text(tolerance: Tolerance | None) -> str:
    def values(numbers: tuple[float, ...]) -> str:
        if len(set(numbers)) == 1:
            return f"{numbers[0]:g}"
        if len(numbers) > _VALUES_SHOWN:
            return f"{min(numbers):g} to {max(numbers):g}"
        return f"({', '.join(f'{number:g}' for number in numbers)})"

    if not tolerance:
        return "none stated"
    return f"rtol {values(tolerance.rtol)}, atol {values(tolerance.atol)}, risk {tolerance.risk:g}"


def _model_text(domain: DomainStatus) -> str:
    if not (model := domain.model):
        return "none"
    unfit = ", but it is not calibrated for this tolerance" * (not model.calibrated)
    return f"{model.version}{', pinned' * model.pinned}{', provisional' * model.provisional}{unfit}"


def _training_text(domain: DomainStatus) -> str:
    parts = []
    if now := domain.current_round:
        parts.append(
            f"a round began {duration(now.seconds)} ago, and is at {now.step} in {now.job}"
        )
    if last := domain.last_round:
        outcome = f"gave model {last.version}" if last.version else f"gave no model: {last.problem}"
        took = f"took {duration(sum(last.phases.values()))} and {outcome}"
        parts.append(f"the last round {f'failed: {last.problem}' if last.failed else took}")
    return "; ".join(parts) or "none yet"


def service_table(status: StoreStatus) -> LabelledRows:
    queue = f"{plural(status.in_folder, 'frame')} in the store's folder"
    if status.in_broker is not None:
        queue += f", {status.in_broker:,} at the broker when a stager last looked"
    return [
        *((role, _service_text(facts)) for role, facts in status.services.items()),
        ("queue", queue),
        ("spool", plural(status.spooled, "frame")),
        ("quarantine", plural(status.quarantined, "frame")),
    ]


def _service_text(facts: ServiceStatus) -> str:
    lives = {"running": facts.running, "stopped": facts.stopped, "died": facts.died}
    parts = [
        [f"{count} {word}" for word, count in lives.items() if count],
        [f"{name} {amount(count)}" for name, count in facts.meter.counts.items() if count],
        [f"{name} {duration(timer.seconds)}" for name, timer in facts.meter.timers.items()],
    ]
    return "; ".join(", ".join(part) for part in parts if part)


def _monitor_table(meter: Meter) -> LabelledRows:
    timers = sorted(meter.timers.items(), key=lambda item: -item[1].seconds)
    table = [
        (
            tag,
            f"{duration(seconds)} in {plural(calls, 'call')}; the longest took {duration(longest)}",
        )
        for tag, (calls, seconds, longest) in timers[:_MONITORS_SHOWN]
    ]
    table += [(tag, amount(count)) for tag, count in meter.counts.items()][:_MONITORS_SHOWN]
    if more := len(meter.timers) + len(meter.counts) - len(table):
        table.append(("...", f"and {more:,} more, which --json and `ams report` list"))
    return table
