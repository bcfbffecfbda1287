"""A model of any allowed size is published, and one that cannot be leaves the good one in use."""

from dataclasses import replace

import numpy as np
import pytest

import ams
from ams.data.schema import Schema
from ams.errors import FormatError
from ams.model import file
from ams.model.network import Layer
from ams.transport import messages
from ams.transport.frame import MAX_FRAME_BYTES
from ams_deploy.models import put_into_use
from support import Recorder, linear_model, publish

GOOD = linear_model([[2]])


def wide_model(width):
    """It answers 7, with a score of 0."""
    shapes = [(width, 1), (width, width)]
    hidden = [Layer(np.zeros(shape, "f4"), np.zeros(width, "f4")) for shape in shapes]
    return replace(GOOD, layers=(*hidden, Layer(np.zeros((2, width), "f4"), np.float32([7, 0]))))


def test_a_rank_answers_with_a_model_that_is_larger_than_a_frame(store_writer, monkeypatch):
    publish(store_writer, GOOD)
    assert publish(store_writer, wide_model(2100)).path.stat().st_size > MAX_FRAME_BYTES
    assert store_writer.model_in_use("d").card.version == 2
    monkeypatch.setenv("AMS_MODE", "frozen")
    with ams.Executor("d", rtol=1e-3) as executor:
        executor.execute(Recorder(lambda x: 7), [np.zeros(1000)], outs=[np.zeros(1000)])
    assert executor.stats().models == [2] and executor.stats().surrogate_rows > 0


def test_a_model_above_the_limit_is_neither_stored_nor_published(store_writer, monkeypatch):
    publish(store_writer, GOOD)
    monkeypatch.setattr(file, "MAX_MODEL_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="larger than the limit of 1 MiB"):
        publish(store_writer, wide_model(600))
    with pytest.raises(FormatError, match="larger than the limit of 1 MiB"):
        store_writer.publish_model("d", wide_model(600))
    assert store_writer.model_in_use("d").card.version == 1
    assert len(ams.Store(store_writer.root).entries("d", "models")) == 1


def test_a_refused_publication_leaves_the_model_and_its_pin(store_writer, monkeypatch):
    publish(store_writer, GOOD)
    store_writer.pin("d", 1)
    store_writer.add_model("d", wide_model(600), {})
    monkeypatch.setattr(messages, "MAX_MODEL_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="d: model 2 cannot be published: its file has 1,4"):
        put_into_use(store_writer, "d", 2, pinned=True)
    assert store_writer.model_in_use("d").card.version == 1 and store_writer.pins() == {"d": 1}


def test_fields_that_no_header_can_hold_are_refused(monkeypatch):
    monkeypatch.setattr(messages, "MAX_HEADER_BYTES", 50)
    with pytest.raises(FormatError, match="cannot be published: the description of its fields"):
        messages.Publication(1, "d", Schema.of_columns(1, 1), 1, b"model").encode()
