"""Where the time went, rank by rank."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ams.data.stats import Stats
from ams.store.history import ProcessRecord
from ams_deploy.report.canvas import (
    BLUE,
    FULL,
    GREEN,
    ORANGE,
    PALE,
    PURPLE,
    Plot,
    canvas,
    legend,
    to_plot,
)

_PARTS = {
    "physics": ORANGE,
    "network": BLUE,
    "collecting": GREEN,
    "the rest of AMS": PURPLE,
    "outside the wrapped routines": PALE,
}
_BARS, _COLUMNS = 12, 256


@dataclass
class RankTimes:
    """The counters of all processes with one rank number on one host.

    `lifetime` sums each one's seconds from its first call to its last report.
    """

    number: int
    host: str
    stats: Stats = field(default_factory=Stats)
    lifetime: float = 0.0

    @property
    def parts(self) -> list[float]:
        stats = self.stats
        known = [stats.physics_seconds, stats.predict_seconds, stats.collect_seconds]
        rests = stats.total_seconds - sum(known), self.lifetime - stats.total_seconds
        return [*known, *(max(0.0, rest) for rest in rests)]


def by_rank(processes: Iterable[ProcessRecord]) -> list[RankTimes]:
    ranks: dict[tuple[int, str], RankTimes] = {}
    times: dict[tuple[int, str, str], list[float]] = defaultdict(list)
    for each in processes:
        key = each.rank, each.host
        ranks.setdefault(key, RankTimes(*key)).stats.merge(each.stats)
        times[*key, each.id] += [each.began, each.heard]
    for (number, host, _), seen in times.items():
        ranks[number, host].lifetime += max(seen) - min(seen)
    return [ranks[key] for key in sorted(ranks)]


def time_by_rank(ranks: list[RankTimes]) -> Plot:
    title = "Where the time went"
    if not ranks:
        return Plot(title, "No rank has reported a call.", wide=True)
    caption = "Over all domains, from each rank's first call to its last report."
    if (size := -(-len(ranks) // _COLUMNS)) > 1:
        caption += (
            f" A column stands for {size} ranks, and shows the one with the most time in calls."
        )
        groups = (ranks[start : start + size] for start in range(0, len(ranks), size))
        ranks = [max(group, key=lambda rank: rank.stats.total_seconds) for group in groups]
    seconds = np.array([rank.parts for rank in ranks]).T
    tops, places, few = seconds.cumsum(axis=0), np.arange(len(ranks)), len(ranks) <= _BARS
    figure = canvas(FULL, 1.1 + 0.28 * len(ranks) if few else 3.0)
    axes = figure.subplots()
    for (name, colour), part, top in zip(_PARTS.items(), seconds, tops, strict=True):
        if few:
            axes.barh(places, part, left=top - part, color=colour, label=name)
        else:
            edges = np.arange(len(ranks) + 1) - 0.5
            axes.stairs(top, edges, baseline=top - part, fill=True, color=colour, lw=0, label=name)
    if few:
        axes.set_yticks(places, [f"rank {rank.number}" for rank in ranks])
        axes.set_xlabel("seconds")
        axes.invert_yaxis()
    else:
        shown = places[:: 1 + len(ranks) // 17]
        axes.set_xticks(shown, [str(ranks[place].number) for place in shown])
        axes.set(xlabel="rank", ylabel="seconds", xlim=(-0.5, len(ranks) - 0.5), ylim=(0, None))
    legend(axes, len(_PARTS))
    return to_plot(figure, title, caption)
