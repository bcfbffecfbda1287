"""The kinds of queue that a broker has, or makes by default."""

import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from ams.errors import BrokerError
from ams.rabbit.downlink import RabbitDownlink
from ams.rabbit.publisher import Publisher
from ams.rabbit.topology import DATA, Topology
from support import wait_for


def send(address, topology, body):
    with closing(Publisher(address, topology)) as publisher:
        publisher.put(DATA, body)
        assert publisher.flush(20), publisher.problem


def delivered(address, topology):
    """What a stager gets, which then dies before it acknowledges."""
    with closing(RabbitDownlink(address, topology)) as stager:
        return [delivery.data for delivery in wait_for(lambda: list(stager.receive()), 20)]


def test_a_frame_outlasts_many_stagers_where_quorum_queues_are_the_default(broker):
    address, topology = replace(broker.address, vhost=uuid.uuid4().hex), Topology("runs")
    broker.control("add_vhost", address.vhost, "--default-queue-type", "quorum")
    broker.control("set_permissions", "-p", address.vhost, address.user, ".*", ".*", ".*")
    send(address, topology, b"frame")
    assert [delivered(address, topology) for _ in range(25)] == [[b"frame"]] * 25
    listed = broker.control("list_queues", "-s", "-p", address.vhost, "type", "arguments")
    assert listed.split() == ["classic", '[{"x-queue-type","classic"}]']


@pytest.mark.parametrize("arguments", [None, {"x-queue-type": "quorum"}])
def test_a_data_queue_that_exists_is_used_as_it_is(broker, caplog, arguments):
    with broker.channel() as channel:
        channel.queue_declare(broker.queue, durable=True, arguments=arguments)
    send(broker.address, Topology(broker.namespace), b"frame")
    assert delivered(broker.address, Topology(broker.namespace)) == [b"frame"]
    assert caplog.text.count("is not a classic queue") == bool(arguments)
    assert "trying again" not in caplog.text


def test_a_data_queue_that_differs_in_more_than_its_type_is_refused(broker):
    with broker.channel() as channel:
        channel.queue_declare(broker.queue, durable=True, arguments={"x-max-length": 1})
    with (
        closing(RabbitDownlink(broker.address, Topology(broker.namespace))) as stager,
        pytest.raises(BrokerError, match="x-max-length"),
    ):
        stager.wait_until_ready(20)


def test_making_a_named_queue_is_no_cause_for_a_warning(broker, caplog):
    name = f"new {broker.namespace}"
    with closing(RabbitDownlink(broker.address, Topology(broker.namespace), name)) as stager:
        assert stager.waiting() == 0
    assert not [record for record in caplog.records if record.name.startswith("ams")]
