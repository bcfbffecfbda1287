"""Ensembles, constraints and the typed card in a model's file."""

import json
import zlib
from dataclasses import asdict, replace

import numpy as np
import pytest
import safetensors.numpy

from ams.data.tolerance import Tolerance
from ams.errors import FormatError
from ams.model.card import CalibrationRecord, Card, TrainingRecord
from ams.model.file import decode_model, encode_model
from ams.model.network import MAX_LAWS
from models import constant_members, random_refined

CARD = Card(
    domain="état",
    version=3,
    metadata={"round": "a1", "nested": [1, {"x": None}]},
    training_rows=900,
    training=TrainingRecord(2**62 + 1, 2**60 + 1, 0.25, True, ((10, 2.5), (20, 0.5)), (1, -1)),
    calibration=CalibrationRecord(400, 380, 1, 0.009),
    laws=("y[0] + 2 y[1] is conserved",),
    bounds=("y >= 0",),
    tightenings=2,
    rolled_back=True,
)
MODEL = random_refined(np.random.default_rng(0), 2, [3], 2, ensemble=True, laws=1, neighbours=9)
MODEL = replace(MODEL, card=CARD, threshold=-1.5)
DATA = encode_model(MODEL)


def assert_same(model, wanted=MODEL):
    np.testing.assert_equal(asdict(model), asdict(wanted))
    assert model.card == wanted.card  # a list does not equal a tuple


@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("laws", [None, 0, 2])
@pytest.mark.parametrize("card", [Card(), CARD])
def test_every_part_survives_the_file(ensemble, laws, card):
    model = random_refined(np.random.default_rng(1), 3, [4], 2, ensemble=ensemble, laws=laws)
    model = replace(model, card=card)
    assert_same(decode_model(encode_model(model)), model)


def test_a_summary_reads_as_the_card_of_format_1():
    card = Card.from_format_1({"domain": "d", "version": 4, "metadata": CARD.summary()})
    assert (card.domain, card.version, card.training_rows) == ("d", 4, 900)
    assert card.training == replace(CARD.training, feedback=())
    assert card.calibration == CARD.calibration and not card.rolled_back
    assert Card.from_format_1(CARD.summary()).training == card.training  # as a trainer left it
    assert Card.from_format_1({"metadata": {}, "remedied": True}).rolled_back


def test_a_users_metadata_in_format_1_is_kept_and_not_taken_for_the_trainers():
    metadata = dict.fromkeys(CARD.summary(), "mine") | {"curve": 7}
    card = Card.from_format_1({"domain": "d", "version": 1, "metadata": metadata})
    assert card == Card("d", 1, metadata)
    assert decode_model(encode_model(replace(MODEL, card=card))).card == card


@pytest.mark.parametrize("shift", [0, 3])
def test_no_changed_byte_gives_another_model(shift):
    refused = 0
    for index in range(len(DATA)):
        damaged = bytearray(DATA)
        damaged[index] ^= 1 << (index + shift) % 8
        try:
            assert_same(decode_model(bytes(damaged)))
        except FormatError:
            refused += 1
    assert refused > 0.99 * len(DATA)


def rewritten(path, value):
    """The file with one value of its description or one tensor changed, and a right checksum."""
    header = json.loads(DATA[8 : 8 + int.from_bytes(DATA[:8], "little")])["__metadata__"]
    tensors, description = safetensors.numpy.load(DATA), json.loads(header["ams_model"])
    *parents, key = path.split("/")
    place = tensors if path in tensors else description
    for parent in parents:
        place = place[parent]
    place[key] = value
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    text = json.dumps(description)
    crc = zlib.crc32(b"".join([text.encode(), *(tensors[x].tobytes() for x in sorted(tensors))]))
    return safetensors.numpy.save(
        tensors, header | {"ams_model": text, "ams_checksum": f"{crc:08x}"}
    )


@pytest.mark.parametrize(
    ("path", "value", "problem"),
    [
        ("laws", None, "damaged.*'laws'"),
        ("bounds", None, "damaged.*'bounds'"),
        ("member.0.bias", None, r"damaged.*'member\.0\.bias'"),
        ("member.0.weight", np.zeros((2, 5), "f4"), r"weights of shape \(2, 5\), but gets 2"),
        ("laws", np.zeros((1, 4)), "laws do not fit"),
        ("laws", np.zeros(5), "laws do not fit"),
        ("laws", np.zeros((MAX_LAWS + 1, 5)), "more than 32 laws"),
        ("laws", np.full((1, 5), np.nan), "law is not finite"),
        ("bounds", np.zeros((3, 2)), "bounds do not fit"),
        ("bounds", np.array([[0, 1], [1, 0.0]]), "leave it no value"),
        ("bounds", np.full((2, 2), np.nan), "leave it no value"),
        ("ensemble/neighbours", -1, "0 to 65536 neighbours"),
        ("ensemble/neighbours", 10**9, "0 to 65536 neighbours"),
        ("ensemble/neighbours", np.inf, "damaged"),
        ("ensemble/radius", 0, "radius"),
        ("ensemble/radius", np.nan, "radius"),
        ("ensemble/stencil", 0, "stencil has 1 to 32"),
        ("ensemble/stencil", 33, "stencil has 1 to 32"),
        ("ensemble/layers", [], "1 to 64 layers"),
        ("ensemble", None, "gives 2 values, but must give 3"),
        ("tolerance", None, "need a tolerance"),
        ("card", None, "damaged"),
        ("card/version", "3", "card.version cannot be '3'"),
        ("card/tightenings", 0.5, "card.tightenings cannot be 0.5"),
        ("card/metadata", [], "card.metadata cannot be"),
        ("card/laws", [7], "card.laws cannot be 7"),
        ("card/colour", "red", "card has the unknown key 'colour'"),
        ("card/calibration", {}, "damaged.*'rows'"),
        ("card/training/curve", [[1, 2, 3]], r"card.training.curve cannot be \[1, 2, 3\]"),
    ],
)
def test_a_file_that_is_wrong_inside_gets_a_clear_error(path, value, problem):
    with pytest.raises(FormatError, match=problem):
        decode_model(rewritten(path, value))


def test_a_model_that_a_rank_could_not_run_cannot_be_made():
    with pytest.raises(FormatError, match="a tolerance for each output"):
        replace(MODEL, tolerance=Tolerance.of(1e-3, 0, 0.01))
    with pytest.raises(FormatError, match="0 to 8191 neighbours"):
        constant_members([0] * 4096, [0] * 4096, neighbours=8192)
