"""The progress line of a run, and the summary at its end."""

import textwrap
from pathlib import Path

from ams.data.stats import Stats
from ams.escapes import printable
from ams.store.catalog import Domain
from ams.store.training import rows_for_first_round
from ams.store.writer import StoreWriter
from ams.uq.confidence import CONFIDENCE
from ams_deploy.savings import saving_text
from ams_deploy.status.records import DomainStatus
from ams_deploy.verdict import error_table, verdict_text, violation_bound
from ams_orchestrator.policy import TrainingProgress
from ams_orchestrator.promotion import read_progress


def labelled(table: list[tuple[str, str]], width: int = 100) -> list[str]:
    lines = []
    for label, text in table:
        lead = f"  {printable(label):<21} "
        words = printable(" ".join(text.split()))
        lines += textwrap.wrap(words, width, initial_indent=lead, subsequent_indent=" " * 24)
    return lines


def progress_line(store: StoreWriter, run: str) -> str:
    with store.catalog.reading() as catalog:
        totals = catalog.stats(run)
    parts = []
    for name, stats in totals.items():
        state = "no model yet"
        if stats.models:
            version = stats.models[-1]
            state = f"model {version}{' withdrawn' if version in stats.withdrawn else ''}"
            state += f", {stats.violations:,} violations in {stats.audits:,} audits"
        parts.append(f"{name}: {stats.rows:,} rows, {stats.share:.1%} by the surrogate, {state}")
    return " | ".join(parts) or "waiting for the first rows"


def summarise(
    store: StoreWriter, run: str, overhead: float, *, learning: bool, quarantined: list[Path]
) -> str:
    """The summary. `overhead` is the launcher's time before and after the simulation."""
    with store.catalog.reading() as catalog:
        totals, known = catalog.history.totals(run), catalog.domains()
        concurrent = catalog.history.concurrent_processes(run)
        tolerances = {name: catalog.tolerance(known[name]) for name in totals}
    past = read_progress(store)
    lines = [f"summary (store {printable(str(store.root))})"]
    for name, total in sorted(totals.items()):
        facts = DomainStatus(
            name,
            tolerances[name],
            total.stats,
            processes=total.processes,
            schema=known[name].schema,
            concurrent_processes=concurrent.get(name, 1.0),
        )
        table = figures(facts, overhead / len(totals))
        if learning:
            table += [("note", note) for note in _notes(known[name], total.stats, past.get(name))]
        lines += [printable(name), *labelled(table)]
    if not totals:
        lines.append("no wrapped routine reported a call")
    if quarantined:
        lines.append(
            f"{len(quarantined):,} frames are in {quarantined[0].parent}, with the reasons"
        )
    if waiting := store.directory.waiting():
        lines.append(
            f"{waiting:,} frames are not staged, so these figures may be incomplete; the next run "
            "stages them, or `ams stage --until-idle`"
        )
    if spooled := spooled_frames(store.root):
        lines.append(
            f"{spooled:,} frames did not reach the broker and wait in {store.root / 'spool'}; "
            "the next run sends them, or `ams import` stores them"
        )
    return "\n".join(lines)


def spooled_frames(store: Path) -> int:
    return sum(1 for _ in store.glob("spool/*/*/*.frame"))


def figures(domain: DomainStatus, overhead: float) -> list[tuple[str, str]]:
    """A domain's rows of the summary. `overhead` is its share of the launcher's own time."""
    stats, schema, tolerance = domain.stats, domain.schema, domain.tolerance
    audits = f"{stats.violations:,} in {stats.audits:,} audits"
    if (bound := violation_bound(stats)) is not None:
        audits += f"; upper bound {bound:.2%} of the answers, at {CONFIDENCE:.0%} confidence"
    models = _versions(stats.models)
    if stats.withdrawn:
        models += f" (withdrawn: {_versions(stats.withdrawn)})"
    table = [
        ("the promise", verdict_text(stats, domain.risk, domain.processes)),
        ("rows", f"{stats.rows:,}"),
        ("by the surrogate", f"{stats.share:.1%}"),
        ("audited violations", audits),
        *(error_table(stats, schema, tolerance) if schema and tolerance else ()),
        ("model versions", models),
        ("time saved", saving_text(stats, domain.concurrent_processes, overhead)),
    ]
    if stats.bypassed:
        why = "a model could not stand in for their calls; the warning above says why"
        table.append(("bypassed", f"{stats.bypassed:,} rows: {why}"))
    if stats.passed_over:
        why = "a model, or collecting rows for one, was costing more time than it saved"
        table.append(("passed over", f"{stats.passed_over:,} rows: {why}"))
    if stats.sampled_out:
        table.append(("not collected", f"{stats.sampled_out:,} rows were beyond AMS_COLLECT_RATE"))
    if stats.dropped:
        table.append(("dropped", f"{stats.dropped:,} rows found no room on the disk"))
    return table


def _notes(domain: Domain, stats: Stats, progress: TrainingProgress | None) -> list[str]:
    if domain.tolerance is None:
        return ["no tolerance is stated, so no model is trained"]
    if 2 * stats.too_cheap > stats.rows:
        return [
            f"the physics takes {stats.seconds_per_row * 1e9:,.0f} ns for a row, which is cheaper "
            "than a network, so AMS stepped aside and stopped collecting"
        ]
    if progress is None:
        needed = rows_for_first_round(domain.tolerance.risk, stats.seconds_per_row)
        return [f"no model has been trained yet; the first needs {needed:,} stored rows"]
    explain = progress.problem and (stats.share < 0.5 or progress.failures)
    return [*([progress.problem] if explain else []), *progress.advice]


def _versions(versions: list[int]) -> str:
    """Model versions as ranges, such as `1-4, 7`."""
    runs: list[list[int]] = []
    for version in filter(None, versions):
        if runs and runs[-1][1] == version - 1:
            runs[-1][1] = version
        else:
            runs.append([version, version])
    words = [f"{first}-{last}" if last > first else str(first) for first, last in runs]
    return ", ".join(["the given one"] * (0 in versions) + words) or "none"
