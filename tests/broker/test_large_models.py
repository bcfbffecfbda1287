"""A model in parts, when something goes wrong on its way."""

from contextlib import closing

import numpy as np
import pytest

from ams.data.schema import Schema
from ams.rabbit.control import RabbitControl
from ams.rabbit.publisher import Publisher
from ams.rabbit.topology import Topology, model_key, parts_key
from ams.transport.messages import Publication
from ams.transport.parts import split
from core_parts import Uplink
from support import wait_for


def publication(sequence, mebibytes):
    model = np.random.default_rng(sequence).bytes(mebibytes << 20)
    return Publication(sequence, "d", Schema.of_columns(1, 1), sequence, model)


def announce(broker, news):
    with closing(RabbitControl(broker.address, Topology(broker.namespace), {})) as control:
        control.connect(must=True)
        control.announce(news)


@pytest.fixture
def start_rank(request):
    def start():
        uplink = Uplink()
        request.addfinalizer(lambda: uplink.close(0))
        return uplink

    return start


def test_a_publisher_that_dies_halfway_leaves_the_good_model_in_use(broker, start_rank):
    announce(broker, publication(1, 6))
    frames = split(publication(2, 6))
    with closing(Publisher(broker.address, Topology(broker.namespace))) as publisher:
        for frame in frames[:-1]:
            publisher.put(parts_key("d", len(frames)), frame)
        assert publisher.flush(60)
        rank = start_rank()
        assert wait_for(lambda: rank.latest("d")).sequence == 1
        publisher.put(model_key("d"), frames[-1])
        assert wait_for(lambda: rank.latest("d", after=1)).sequence == 2


def test_a_rank_whose_connection_is_cut_gets_the_model_whole(
    broker, cable, start_rank, monkeypatch
):
    announce(broker, wanted := publication(1, 20))
    monkeypatch.setenv("AMS_BROKER", cable.url)
    cable.plug()
    rank = start_rank()
    rank.latest("d")
    wait_for(lambda: cable.carried > 4 << 20)
    cable.cut()
    whole = wait_for(lambda: rank.latest("d")) == wanted
    assert whole


def test_a_frozen_rank_has_a_large_model_at_its_first_look(broker, start_rank, monkeypatch):
    announce(broker, publication(1, 20))
    monkeypatch.setenv("AMS_MODE", "frozen")
    assert start_rank().latest("d").sequence == 1
