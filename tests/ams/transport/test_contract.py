"""What every transport must do."""

import pytest

from ams.domain.schema import Schema
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication


@pytest.fixture(params=[DirectoryTransport])
def connect(request, tmp_path):
    return lambda: request.param(tmp_path / "store")


def publication(sequence, domain="d"):
    return Publication(sequence, domain, Schema.of_columns(1, 1), sequence, b"model")


def test_only_what_is_not_acknowledged_comes_again(connect):
    first = connect()
    assert list(first.receive()) == []
    for frame in (b"a", b"b", b"c"):
        connect().send(frame)
    tags = {delivery.data: delivery.tag for delivery in first.receive()}
    assert set(tags) == {b"a", b"b", b"c"} and list(first.receive()) == []
    first.acknowledge([tags[b"b"]])
    assert {delivery.data for delivery in connect().receive()} == {b"a", b"c"}


def test_the_highest_sequence_counts_in_any_order(connect):
    assert connect().latest("d") is None
    for sequence in (2, 10, 9, 10, 1):
        connect().publish(publication(sequence))
    assert connect().latest("d") == connect().latest("d", after=9) == publication(10)
    assert connect().latest("d", after=10) is None


def test_domains_are_kept_apart(connect):
    names = ["eos", "EOS", "e s", "e_s", "圧力", "密度"]
    for sequence, name in enumerate(names, start=1):
        connect().publish(publication(sequence, name))
    assert [connect().latest(name).domain for name in names] == names
