"""A rank's end of the directory transport, beyond what every transport does."""

import shutil
from contextlib import closing

import numpy as np
import pytest

import ams
from ams.transport import directory
from ams.transport.messages import Publication
from core_parts import Uplink, lib
from support import Recorder, dear, linear_model, publish, wait_for


@pytest.fixture
def uplink(store):
    with closing(Uplink()) as opened:
        yield opened


def test_a_model_arrives_although_the_journal_cannot_be_written(store_writer):
    (store_writer.root / "exchange/published/journal").mkdir(parents=True)
    x, physics = np.zeros(100), Recorder(lambda x: dear(x, 2 * x + 1))
    with ams.Executor("d", rtol=1e-3) as executor:

        def models():
            executor.execute(physics, [x], outs=[x.copy()])
            return executor.stats().models

        for version in (1, 2):
            publish(store_writer, linear_model([[2]], 1))
            wait_for(lambda version=version: version in models())


def test_a_full_journal_starts_over(store_writer, uplink, monkeypatch):
    monkeypatch.setattr(directory, "_MAX_JOURNAL_BYTES", 40)
    for sequence, name in enumerate("hhhhhab", start=1):
        store_writer.directory.publish(Publication(sequence, name, None))
        assert uplink.news(list("abh")) == [name]
    assert (store_writer.root / "exchange/published/journal").stat().st_size < 40


def test_a_frame_and_a_look_for_models_cost_few_calls_to_the_file_system(uplink):
    uplink.send(b"first"), uplink.news(["d"])
    lib.fake.listings = lib.fake.mkdirs = lib.fake.renames = 0
    for _ in range(100):
        uplink.send(b"frame")
        assert uplink.news(["d"]) == []
    assert (lib.fake.listings, lib.fake.mkdirs, lib.fake.renames) == (0, 0, 100)


def test_the_last_of_a_disk_is_left_to_the_simulation(store, uplink):
    lib.fake.disk_full = True
    try:
        with pytest.raises(OSError, match="the disk is nearly full"):
            uplink.send(b"refused")
    finally:
        lib.fake.disk_full = False
    shutil.rmtree(store)  # which it makes again
    uplink.send(b"taken")
    assert [path.read_bytes() for path in store.glob("exchange/frames/*")] == [b"taken"]
