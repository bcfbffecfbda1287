"""What every transport must do."""

from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from ams.data.schema import Schema
from ams.model.file import MAX_MODEL_BYTES
from ams.rabbit.control import RabbitControl
from ams.rabbit.downlink import RabbitDownlink
from ams.rabbit.topology import Topology
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication
from core_parts import Uplink
from support import wait_for


class Directory:
    def __init__(self, request, stack):
        self._store, self._stack = request.getfixturevalue("store"), stack

    def uplink(self):
        self._stack.callback((uplink := Uplink()).close, 0)
        return uplink

    def downlink(self):
        return DirectoryTransport(self._store)

    def drop(self, downlink):
        pass

    def publish(self, publication):
        self.downlink().publish(publication)


class Rabbit:
    def __init__(self, request, stack):
        broker, self._stack = request.getfixturevalue("broker"), stack
        self._place = broker.address, Topology(broker.namespace)

    def uplink(self):
        uplink = Uplink()
        self._stack.callback(uplink.close, 0)
        return uplink

    def downlink(self):
        return self._stack.enter_context(closing(RabbitDownlink(*self._place)))

    def drop(self, downlink):
        downlink.close()

    def publish(self, publication):
        with closing(RabbitControl(*self._place, {})) as control:
            control.connect(must=True)
            control.announce(publication)


@pytest.fixture(params=[Directory, Rabbit])
def transport(request):
    with ExitStack() as stack:
        yield request.param(request, stack)


def publication(sequence, domain="d"):
    return Publication(sequence, domain, Schema.of_columns(1, 1), sequence, b"model")


def receive(downlink, count):
    tags = {}
    wait_for(lambda: tags.update((d.data, d.tag) for d in downlink.receive()) or len(tags) >= count)
    return tags


def test_frames_wait_for_a_receiver_and_only_the_unacknowledged_come_again(transport):
    uplink = transport.uplink()
    for frame in (b"a", b"b", b"c", b"d"):
        uplink.send(frame)
    uplink.close(30)
    first = transport.downlink()
    assert first.waiting() == 4
    tags = receive(first, 4)
    assert set(tags) == {b"a", b"b", b"c", b"d"}
    assert first.waiting() == 0 and list(first.receive()) == []
    first.acknowledge([tags[b"a"], tags[b"c"]])
    transport.drop(first)
    second = transport.downlink()
    assert set(receive(second, 2)) == {b"b", b"d"} and second.waiting() == 0


def test_a_rank_that_starts_late_gets_the_newest_publication(transport):
    for sequence in (1, 2, 3):
        transport.publish(publication(sequence))
    late = transport.uplink()
    assert wait_for(lambda: late.latest("d", after=2)) == publication(3)
    assert late.latest("d", after=3) is None


def test_a_late_or_repeated_publication_does_no_harm(transport):
    uplink, seen = transport.uplink(), []
    transport.publish(publication(10))
    wait_for(lambda: uplink.latest("d"))
    for sequence in (9, 10, 1, 11):
        transport.publish(publication(sequence))
        seen.append(uplink.latest("d").sequence)
    assert wait_for(lambda: uplink.latest("d", after=10)) == publication(11) and min(seen) == 10


def test_domains_are_kept_apart(transport):
    names, uplink = ["eos", "EOS", "e.*", "e.#", "圧力", "密度"], transport.uplink()
    for sequence, name in enumerate(names, start=1):
        transport.publish(publication(sequence, name))
    assert [wait_for(lambda name=name: uplink.latest(name)).domain for name in names] == names


def test_news_names_a_published_domain_once_and_no_other(transport):
    names, uplink = [f"d{n}" for n in range(5)], transport.uplink()
    assert [uplink.latest(name) for name in names] == [None] * 5
    assert uplink.news(names) == []
    transport.publish(publication(1, "d4"))
    assert wait_for(lambda: uplink.news(names)) == ["d4"] and uplink.latest("d4")
    assert uplink.news(names) == []


def large(sequence, size):
    return replace(publication(sequence), model=np.random.default_rng(sequence).bytes(size))


def is_delivered(uplink, wanted):
    """A function, so that a failed assertion does not print the model."""
    return wait_for(lambda: uplink.latest("d", after=wanted.sequence - 1)) == wanted


def test_a_model_of_the_largest_size_reaches_a_rank(transport):
    largest = large(1, MAX_MODEL_BYTES)
    transport.publish(largest)
    assert is_delivered(transport.uplink(), largest)


def test_models_of_changing_sizes_reach_running_and_late_ranks(transport):
    running = transport.uplink()
    assert running.latest("d") is None
    # Seven of one size are more than a broker keeps of them.
    sizes = [17 << 20, 100, *[3 << 20] * 7, 17 << 20, 0]
    for sequence, size in enumerate(sizes, start=1):
        transport.publish(newest := large(sequence, size))
        assert is_delivered(running, newest)
        late = transport.uplink()
        assert is_delivered(late, newest)
        late.close(0)
