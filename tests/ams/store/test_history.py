"""What the catalog keeps of runs, and that it stays bounded."""

import uuid
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sql

from ams.data.meter import Meter
from ams.data.stats import Stats
from ams.data.timeline import MAX_MARKS, MAX_STEPS, Timeline
from ams.errors import BrokerError
from ams.store import heartbeat, history, runs, tables
from ams.store.database import open_database
from ams.store.heartbeat import ServiceRole, send_heartbeats
from ams.store.history import RoundRecord
from ams.store.maintenance import move_to_postgres
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.messages import Readings, Report, Stamp
from support import numbered, stream_of, wait_for

ORIGIN = stream_of(numbered(0, 1))
NOON = 1_800_000_000.0


@pytest.fixture(params=["sqlite", "postgres"])
def store_writer(request, store):
    if request.param == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    return StoreWriter(store)


def report(process, sequence, rows, run="r", began=0, at=None, **counts):
    stamp = Stamp("host", NOON + began, NOON + (began + sequence if at is None else at))
    id, stream = FrameId(f"{process:032x}", sequence), replace(ORIGIN, run=run)
    stats = Stats(rows=rows, physics_rows=rows - counts.get("surrogate_rows", 0), **counts)
    return Report(id, stream, stats, process, stamp)


def add(store_writer, *reports):
    with store_writer.catalog.writing() as catalog:
        catalog.add_reports(reports)


def records(store_writer, table):
    with open_database(store_writer.root).begin(write=False) as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def test_the_timeline_holds_what_each_report_adds_however_they_arrive(store_writer):
    first, third = report(1, 1, 10), report(1, 3, 50, surrogate_rows=20, models=[4])
    add(store_writer, first, report(2, 1, 2))
    add(store_writer, third, third)
    add(store_writer, report(1, 2, 20), first)
    with store_writer.catalog.reading() as catalog:
        total = catalog.history.totals("r")["d"]
    assert (total.stats.rows, total.processes, total.timeline.swaps) == (52, 2, {4: NOON + 1})
    assert total.timeline.edges()[0] == NOON
    assert total.timeline.column("rows").tolist() == [6, 6, 10, 10, 10, 10, 0]
    recent, lived = total.timeline.since(NOON + 2)
    assert (recent.share, lived) == (0.5, 1)


def test_a_timeline_keeps_its_size_and_its_sums_through_a_year():
    timeline, times = Timeline(), NOON + np.geomspace(1, 3e7, 1000)
    for version in np.random.default_rng(0).permutation(999).tolist():
        timeline.add(
            Stats(physics_rows=7, models=[version]), *times[version : version + 2].tolist()
        )
        timeline = Timeline.decode(*timeline.encode())
    assert MAX_STEPS / 2 <= len(timeline.sums) <= MAX_STEPS and len(timeline.swaps) == MAX_MARKS
    assert timeline.since(0)[0].rows == pytest.approx(7 * 999)
    assert timeline.since(0)[1] == pytest.approx(3e7 - 1) and {0, 998} <= timeline.swaps.keys()
    assert (
        timeline.edges()[0] <= times[0] < timeline.edges()[1] and timeline.edges()[-1] > times[-1]
    )


def test_a_call_that_is_counted_across_two_reports_gives_no_share_above_one():
    timeline = Timeline()
    timeline.add(Stats(rows=200, surrogate_rows=100), NOON, NOON + 1)
    timeline.add(Stats(rows=100, surrogate_rows=200), NOON + 1, NOON + 2)
    assert timeline.since(NOON + 1)[0].share == 1


def test_processes_that_name_no_run_are_one_run_unless_they_are_far_apart(store_writer):
    add(store_writer, report(1, 1, 1, run=""), report(2, 1, 2, run="", began=30))
    add(store_writer, report(3, 1, 4, run="", began=500))
    add(store_writer, report(1, 2, 8, run="", at=100))
    with store_writer.catalog.reading() as catalog:
        assert [catalog.stats(run.id)["d"].rows for run in catalog.history.runs()] == [4, 10]


def test_silent_runs_and_processes_are_forgotten_and_none_is_counted_twice(
    store_writer, monkeypatch
):
    monkeypatch.setattr(runs, "KEPT_RUNS", 2)
    monkeypatch.setattr(runs, "KEPT_PROCESSES", 3)
    add(store_writer, *(report(n, 1, 1, run=f"old {n}", began=n - 50) for n in range(4)))
    add(store_writer, *(report(n, 1, 10, began=n) for n in range(10, 20)))
    assert records(store_writer, tables.reports) == 14  # all of them may still be at work

    monkeypatch.setattr(runs, "SILENT_SECONDS", -1)
    add(store_writer, report(20, 1, 10, began=20))
    kept = [records(store_writer, table) for table in (tables.runs, tables.reports, tables.totals)]
    assert kept == [2, 3 + 1, 2 + 1]
    add(store_writer, report(10, 2, 10, began=10, at=30))
    add(store_writer, report(10, 3, 15, began=10, at=31))
    with store_writer.catalog.reading() as catalog:
        assert (catalog.stats("r")["d"].rows, catalog.stats()["d"].rows) == (115, 119)
        assert catalog.history.totals("r")["d"].processes == 11


def test_the_monitors_of_the_ranks_add_up_and_are_no_domain(store_writer):
    for process in (1, 2):
        meter = Meter()
        for sequence in (1, 2):
            meter.add_time("step\0", process * sequence)
            meter.count("cells", 5)
            add(store_writer, Readings(FrameId(f"{process:032x}", sequence), "r", meter, process))
    with store_writer.catalog.reading() as catalog:
        assert catalog.history.monitors("r") == Meter({"step\0": (4, 9, 4)}, {"cells": 20})
        assert catalog.history.monitors_by_rank("r")[1].timers == {"step\0": (2, 3, 2)}
        assert catalog.stats() == catalog.history.totals("r") == {}


def test_only_the_last_rounds_and_services_are_kept(store_writer, monkeypatch):
    monkeypatch.setattr(history, "KEPT_ROUNDS", 3)
    monkeypatch.setattr(history, "KEPT_SERVICES", 2)
    store_writer.register(ORIGIN)
    with store_writer.catalog.writing() as catalog:
        for n in range(5):
            catalog.history.add_round("d", RoundRecord(NOON, n, curve=[[1, 0.5]]))
            life = (uuid.uuid4().hex, "stager", "host", n, n, True, None, Meter())
            catalog.history.put_service(history.ServiceRecord(*life))
        assert [each.version for each in catalog.history.rounds("d")] == [2, 3, 4]
        assert [each.began for each in catalog.history.services()] == [3, 4]


def test_a_service_shows_that_it_lives_and_a_lost_broker_does_not_stop_that(
    store_writer, monkeypatch
):
    def service():
        with store_writer.catalog.reading() as catalog:
            (only,) = catalog.history.services()
        return only

    def waiting():
        if meter.counts:
            raise BrokerError("gone")
        return 7

    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.01)
    meter = Meter()
    with send_heartbeats(store_writer.catalog, ServiceRole.STAGER, meter, waiting):
        wait_for(lambda: service().waiting == 7)
        meter.count("frames")
        wait_for(lambda: service().waiting is None and service().meter == meter)
        assert not service().stopped
    assert service().stopped
