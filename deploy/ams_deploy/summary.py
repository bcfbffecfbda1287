"""What a run did, in words."""

import textwrap
from pathlib import Path

from ams.domain.evidence import CONFIDENCE, MIN_RATE, violations_at_most
from ams.domain.stats import Stats
from ams.escapes import printable
from ams.store.archive import Archive
from ams.store.catalog import Domain
from ams.store.training import MIN_TRAINING_ROWS, held_out_rows
from ams_orchestrator.policy import Progress
from ams_orchestrator.promotion import read_progress


def labelled(table: list[tuple[str, str]], width: int = 100) -> list[str]:
    lines = []
    for label, text in table:
        lead = f"  {printable(label):<21} "
        words = printable(" ".join(text.split()))
        lines += textwrap.wrap(words, width, initial_indent=lead, subsequent_indent=" " * 24)
    return lines


def violation_bound(stats: Stats) -> float | None:
    """An upper bound on the share of the surrogate's answers that violate, if it is audited."""
    if not (stats.max_weight and stats.surrogate_rows):
        return None
    rows = violations_at_most(stats.penalties, max(MIN_RATE, 1 / stats.max_weight))
    return min(1.0, rows / stats.surrogate_rows)


def progress_line(archive: Archive, run: str) -> str:
    with archive.catalog.reading() as catalog:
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


def summarise(archive: Archive, run: str, *, learning: bool, quarantined: list[Path]) -> str:
    with archive.catalog.reading() as catalog:
        totals, domains = catalog.stats(run), catalog.domains()
    past = read_progress(archive)
    lines = [f"summary (store {printable(str(archive.root))})"]
    for name, stats in totals.items():
        table = figures(stats)
        if learning:
            table += [("note", note) for note in _notes(domains[name], stats, past.get(name))]
        lines += [printable(name), *labelled(table)]
    if not totals:
        lines.append("no wrapped routine reported a call")
    if quarantined:
        lines.append(
            f"{len(quarantined):,} frames are in {quarantined[0].parent}, with the reasons"
        )
    if waiting := archive.directory.waiting():
        lines.append(
            f"{waiting:,} frames are not staged, so these figures may be incomplete; the next run "
            "stages them, or `ams stage --until-idle`"
        )
    if spooled := spooled_frames(archive.root):
        lines.append(
            f"{spooled:,} frames did not reach the broker and wait in {archive.root / 'spool'}; "
            "the next run sends them, or `ams import` stores them"
        )
    return "\n".join(lines)


def spooled_frames(store: Path) -> int:
    return sum(1 for _ in store.glob("spool/*/*/*.frame"))


def figures(stats: Stats) -> list[tuple[str, str]]:
    audits = f"{stats.violations:,} in {stats.audits:,} audits"
    if (bound := violation_bound(stats)) is not None:
        audits += f"; upper bound {bound:.2%} of the answers, at {CONFIDENCE:.0%} confidence"
    models = _versions(stats.models)
    if stats.withdrawn:
        models += f" (withdrawn: {_versions(stats.withdrawn)})"
    saved = "unknown, since the physics never ran"
    if stats.physics_rows:
        alone = stats.rows * stats.seconds_per_row
        saved = (
            f"{_time(alone - stats.total_seconds)} (an estimate: the calls took "
            f"{_time(stats.total_seconds)}, and the physics alone would take {_time(alone)})"
        )
    table = [
        ("rows", f"{stats.rows:,}"),
        ("by the surrogate", f"{stats.share:.1%}"),
        ("audited violations", audits),
        ("model versions", models),
        ("time saved", saved),
    ]
    if stats.bypassed:
        why = "the arguments beside the fields were not those that the domain was learnt with"
        table.append(("bypassed", f"{stats.bypassed:,} rows: {why}"))
    if stats.passed_over:
        why = "a model, or collecting rows for one, was costing more time than it saved"
        table.append(("passed over", f"{stats.passed_over:,} rows: {why}"))
    if stats.sampled_out:
        table.append(("not collected", f"{stats.sampled_out:,} rows were beyond AMS_COLLECT_RATE"))
    if stats.dropped:
        table.append(("dropped", f"{stats.dropped:,} rows found no room on the disk"))
    return table


def _notes(domain: Domain, stats: Stats, progress: Progress | None) -> list[str]:
    if domain.tolerance is None:
        return ["no tolerance is stated, so no model is trained"]
    if 2 * stats.too_cheap > stats.rows:
        return [
            f"the physics takes {stats.seconds_per_row * 1e9:,.0f} ns for a row, which is cheaper "
            "than a network, so AMS stepped aside and stopped collecting"
        ]
    if progress is None:
        needed = held_out_rows(domain.tolerance.risk) + MIN_TRAINING_ROWS
        return [f"no model has been trained yet; the first needs {needed:,} stored rows"]
    explain = progress.problem and (stats.share < 0.5 or progress.failures)
    return [*([progress.problem] if explain else []), *progress.advice]


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if abs(seconds) < 7200 else f"{seconds / 3600:,.1f} h"


def _versions(versions: list[int]) -> str:
    """Such as `1-4, 7`."""
    runs: list[list[int]] = []
    for version in filter(None, versions):
        if runs and runs[-1][1] == version - 1:
            runs[-1][1] = version
        else:
            runs.append([version, version])
    words = [f"{first}-{last}" if last > first else str(first) for first, last in runs]
    return ", ".join(["the given one"] * (0 in versions) + words) or "none"
