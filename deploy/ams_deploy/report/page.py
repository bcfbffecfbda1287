"""Assembles the report's HTML page."""

import re
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import jinja2
from markupsafe import Markup

from ams.data.meter import Meter
from ams.escapes import printable
from ams.store.catalog import EntryType
from ams.store.history import DomainTotals, RoundRecord
from ams.store.writer import StoreWriter
from ams.uq.confidence import CONFIDENCE
from ams_deploy.report import learning, timeline
from ams_deploy.report.canvas import Plot, styled
from ams_deploy.report.cards import ModelSummary, summarise_model
from ams_deploy.report.input_space import where_misses_lie
from ams_deploy.report.ranks import by_rank, time_by_rank
from ams_deploy.report.sampling import sample_inputs
from ams_deploy.savings import physics_alone_seconds
from ams_deploy.status import formatting, units
from ams_deploy.status.bottlenecks import find_bottlenecks
from ams_deploy.status.reading import read_status
from ams_deploy.status.records import DomainStatus, StoreStatus
from ams_deploy.verdict import verdict_text, violation_bound

PLOTTED_DOMAINS = 12  # those with the most time in their calls
_CODE = re.compile(r"`((?:ams[ .]|--)[^`]*|[a-z]+)`")  # as the advice quotes it
_CARDS = 200
_SLOWEST_RANKS = 8


@dataclass
class _DomainSection:
    """A domain's part of the page."""

    name: str
    tiles: formatting.LabelledRows
    table: formatting.LabelledRows
    verdict: str = ""
    plots: list[Plot] = field(default_factory=list)
    cards: list[ModelSummary] = field(default_factory=list)
    setbacks: list[RoundRecord] = field(default_factory=list)


def render(store: StoreWriter, wanted: str | None) -> str:
    """The page for the newest run, or for the one whose id begins with `wanted`."""
    status, totals, ranks, meters = read_status(store, wanted), {}, [], {}
    if status.run:
        with store.catalog.reading() as catalog:
            totals = catalog.history.totals(status.run.id)
            processes = catalog.history.processes(status.run.id)
            meters = catalog.history.monitors_by_rank(status.run.id)
        ranks = by_rank(processes)
    domains = sorted(status.domains, key=lambda domain: -domain.stats.total_seconds)
    with styled():
        sections = [
            _section(store, status, domain, totals, plotted=place < PLOTTED_DOMAINS)
            for place, domain in enumerate(domains)
        ]
        time_plot = time_by_rank(ranks)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"duration": units.duration, "date": units.date, "amount": units.amount}
    templates.filters["with_code"] = _with_code
    return templates.get_template("page.html").render(
        status=status,
        headline=formatting.headline(status),
        run_table=formatting.run_table(status),
        service_table=formatting.service_table(status),
        limits=find_bottlenecks(status),
        sections=sections,
        plotted=PLOTTED_DOMAINS,
        time_plot=time_plot,
        ranks=len(ranks),
        slowest=sorted(ranks, key=lambda rank: -rank.stats.total_seconds)[:_SLOWEST_RANKS],
        spreads=_spreads(meters),
    )


def _section(
    store: StoreWriter,
    status: StoreStatus,
    domain: DomainStatus,
    totals: dict[str, DomainTotals],
    *,
    plotted: bool,
) -> _DomainSection:
    total = totals.get(domain.name)
    section = _DomainSection(domain.name, _tiles(domain), formatting.domain_table(domain, status))
    if domain.stats.rows:
        section.verdict = verdict_text(domain.stats, domain.risk, domain.processes)
    with store.catalog.reading() as catalog:
        known = catalog.domains(domain.name).get(domain.name)
        models = catalog.entries(domain.name, EntryType.MODELS)
        shards = catalog.entries(domain.name, EntryType.CANDIDATES) if plotted and total else []
        rounds = catalog.history.rounds(domain.name)
    section.cards = [summarise_model(entry, domain) for entry in models[::-1][:_CARDS]]
    section.setbacks = [each for each in rounds[::-1] if not each.version]
    if not (known and plotted):
        return section
    if (run := status.run) and total and domain.stats.rows:
        first = min(each.timeline.edges()[0] for each in totals.values())
        schema, over_time = known.schema, timeline.TimelinePlots(total.timeline, total.stats, first)
        sample = sample_inputs(shards, schema.n_inputs, run.began, run.began + run.seconds)
        section.plots += [
            over_time.share(),
            over_time.time_per_call(),
            over_time.misses(),
            timeline.errors(total.stats, schema.output_names()),
            *where_misses_lie(sample, schema.input_names()),
        ]
    section.plots += [learning.curves(models, rounds), learning.phases(rounds)]
    return section


def _tiles(domain: DomainStatus) -> formatting.LabelledRows:
    stats = domain.stats
    if not stats.rows:
        return []
    tiles = [(f"{stats.share:.1%}", f"of {stats.rows:,} rows by the surrogate")]
    if stats.physics_rows and stats.total_seconds:
        gain = physics_alone_seconds(stats) / stats.total_seconds
        tiles.append(
            (
                f"{gain:,.1f}\N{MULTIPLICATION SIGN}",
                "as fast in its calls as the physics, estimated",
            )
        )
    if (bound := violation_bound(stats)) is not None:
        tiles.append(
            (
                f"≤ {max(bound, 1e-4):.2%}",
                f"of the answers miss the tolerance, at {CONFIDENCE:.0%} confidence",
            )
        )
    return [*tiles, (f"{len(stats.models):,}", f"model{'s' * (len(stats.models) != 1)} served")]


def _spreads(meters: dict[int, Meter]) -> dict[str, list[tuple[float, int]]]:
    """For each monitor's tag, the sorted pairs of seconds and rank."""
    spreads: dict[str, list[tuple[float, int]]] = {}
    for rank, meter in meters.items():
        for tag, timer in meter.timers.items():
            spreads.setdefault(tag, []).append((timer.seconds, rank))
    return {tag: sorted(seconds) for tag, seconds in spreads.items()}


def _with_code(text: str) -> Markup:
    pieces = map(_as_text, _CODE.split(text))
    forms = cycle((Markup("{}"), Markup("<code>{}</code>")))
    return Markup().join(form.format(piece) for form, piece in zip(forms, pieces, strict=False))


def _as_text(value: Any) -> Any:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value.replace("\n", " ")) if plain else value
