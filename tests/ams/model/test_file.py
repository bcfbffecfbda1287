import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from ams.errors import FormatError
from ams.model.card import Card
from ams.model.file import decode_model, encode_model
from support import linear_model

MODEL = linear_model([[1, 2], [3, 4]], [5, 6], card=Card(metadata={"note": "é"}))
DATA = encode_model(MODEL)


def assert_same(model):
    assert (model.schema, model.tolerance) == (MODEL.schema, MODEL.tolerance)
    assert (model.threshold, model.card) == (0.5, Card(metadata={"note": "é"}))
    assert model.layers[0].weight.tolist() == [[1, 2], [3, 4], [1, 0]]
    assert model.inputs.tolist() == MODEL.inputs.tolist()


def test_a_model_survives_its_file_which_is_plain_safetensors():
    assert_same(decode_model(DATA))
    assert safetensors.numpy.load(DATA)["layers.0.bias"].tolist() == [5, 6, 0]


def test_no_changed_byte_gives_another_model():
    refused = 0
    for index in range(len(DATA)):
        damaged = bytearray(DATA)
        damaged[index] ^= 1 << index % 8
        try:
            assert_same(decode_model(bytes(damaged)))
        except FormatError:
            refused += 1
    assert refused > 0.99 * len(DATA)


@given(st.integers(0, len(DATA) - 1), st.binary(max_size=40))
def test_a_cut_or_foreign_file_is_refused(length, noise):
    for data in (DATA[:length], noise):
        with pytest.raises(FormatError):
            decode_model(data)


def test_another_format_version_is_named():
    with pytest.raises(FormatError, match=r"format '7'.*reads formats 1 to 2"):
        decode_model(DATA.replace(b'"ams_format":"2"', b'"ams_format":"7"'))


def test_bare_tensors_point_to_export_mlp():
    with pytest.raises(FormatError, match="export_mlp"):
        decode_model(safetensors.numpy.save({"weight": np.ones(3)}))
