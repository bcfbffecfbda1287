"""Stores with a past: made-up reports that take the way of real ones, through a stager."""

import time
import uuid
from dataclasses import replace

import numpy as np
from typer.testing import CliRunner

from ams.data.meter import Meter
from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Field, Schema
from ams.data.stats import MISSES, Stats
from ams.data.tolerance import Tolerance
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.messages import Readings, Report, RowsMessage, Stamp, StreamHeader
from ams_deploy.cli import app
from ams_orchestrator.promotion import record_failure
from core_parts import audit_counters, stats_of
from support import drain, linear_model, send

MARKUP = "<img src=x onerror=window.hacked=1>"
HOSTILE = [f"{MARKUP}$^^$ & \"'", "状態方程式 \u202e🔥" + "W" * 200]
HOSTILE_TEXT = f"</text></svg></dd><script>window.hacked=1</script>\x1b[2J\0\udcff$\\x$ {MARKUP}"


def say(*words):
    """What a command prints, run in this process."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def counts(surrogate_rows=0, physics_seconds=0.0, overhead=0.0, calls=10, **others):
    """`Stats` that add up."""
    stats = Stats(calls, surrogate_rows=surrogate_rows, physics_seconds=physics_seconds, **others)
    stats.physics_rows = sum(stats[name] for name in MISSES)
    stats.rows = stats.physics_rows + surrogate_rows
    stats.total_seconds = physics_seconds + stats.predict_seconds + stats.collect_seconds + overhead
    return stats


def stream(domain="d", inputs=("x", "y"), outputs=("z",), width=1, run="r"):
    ins, outs = (tuple(Field(n, (width,), "float64") for n in names) for names in (inputs, outputs))
    schema = Schema(ins, (), outs)
    return StreamHeader(domain, schema, Tolerance.of(1e-3, 0, 0.01).by_column(schema), run)


class Story:
    """A run that began `ago` seconds ago."""

    def __init__(self, store, ago=1000.0, run="r"):
        self.store_writer, self.began, self.run = StoreWriter(store), time.time() - ago, run

    def rank(self, about, gains, rank=0, seconds=1.0, host="node"):
        """It reports each of the `gains`, so many seconds apart."""
        producer, total = uuid.uuid4().hex, Stats()
        for number, gain in enumerate(gains, start=1):
            total.merge(gain)
            stamp = Stamp(host, self.began, self.began + number * seconds)
            self.send(Report(FrameId(producer, number), about, total, rank, stamp))

    def rows(self, about, inputs, reason):
        story = whole_call(len(inputs), int(1e9 * self.began), reason)
        rows = Rows(inputs, np.zeros((len(inputs), about.schema.n_outputs)), story)
        self.send(RowsMessage(FrameId(uuid.uuid4().hex, 1), about, rows))

    def monitors(self, meter, rank=0):
        stamp = Stamp("node", self.began, self.began + 1)
        self.send(Readings(FrameId(uuid.uuid4().hex, 1), self.run, meter, rank, stamp))

    def send(self, message):
        send(self.store_writer, message.encode())

    def launcher(self, **facts):
        with self.store_writer.catalog.writing() as catalog:
            stamp = Stamp("", self.began, self.began)
            catalog.history.record_run(self.run, stamp, **{"mode": "learn"} | facts)

    def staged(self):
        drain(self.store_writer.root)
        return self.store_writer


def failed_run(store):
    """It fails with no model, and every name and message in it is hostile."""
    story, random = Story(store), np.random.default_rng(0)
    wide = stream(HOSTILE[0], [HOSTILE_TEXT, "_" + "y" * 90], [MARKUP, "$a$"], width=20)
    single = stream(HOSTILE[1], ["密度"])
    audited = counts(900, 0.2, audits=30, novel=50, not_finite=5, models=[1], withdrawn=[1])
    audited.errors = stats_of(audit_counters(np.exp(random.normal(-3, 2, (30, 40))))).errors
    audited.max_weight, audited.violations, audited.dropped = 30, 9, 77
    story.rank(wide, [audited, counts(0, 0.9, no_model=1000)], host=HOSTILE_TEXT)
    story.rank(single, [counts(0, 0.05, no_model=9)])
    story.rows(wide, np.exp(random.normal(0, 3, (300, 40))), Reason.NOVEL)
    story.rows(wide, np.full((9, 40), [np.nan, np.inf, 1e308, 0] * 10), Reason.NOT_FINITE)
    story.rows(single, np.full((9, 1), 7.0), Reason.NO_MODEL)
    story.rows(stream(HOSTILE[1]), np.ones((12, 2)), Reason.NO_MODEL)  # other fields
    meter = Meter()
    meter.add_time(HOSTILE_TEXT, 0.5)
    meter.count(MARKUP, 3)
    story.monitors(meter)
    story.launcher(code=139, command=MARKUP, jobs={HOSTILE_TEXT: "ended with code 139"})
    store_writer = story.staged()
    model = replace(linear_model(np.ones((40, 40))), schema=wide.schema)
    store_writer.add_model(
        wide.domain, model, {HOSTILE_TEXT: MARKUP, "bound": MARKUP, "curve": MARKUP}
    )
    store_writer.add_model(wide.domain, model, {}).path.write_text("damaged")
    record_failure(store_writer, single.domain, f"training ended with code 1:\n{HOSTILE_TEXT}")
    return store_writer


def many_ranks(store, ranks=300):
    """Ten hours, in which rank 77 has far more misses than the others."""
    story, about = Story(store, ago=40_000), stream("chemistry")
    for rank in range(ranks):
        misses = 9000 if rank == 77 else 1000 + 2 * rank
        later = counts(
            10**6, misses, 500, novel=misses, predict_seconds=2000, models=[rank % 9 + 1]
        )
        story.rank(about, [counts(0, 1000, no_model=1000), later], rank, 18_000, f"n{rank // 32}")
    story.launcher(code=0)
    return story.staged()
