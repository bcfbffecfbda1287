"""The core refuses a model that does not fit together, even if its checksum matches."""

import json

import numpy as np
import pytest
import safetensors.numpy

from ams.core import binding
from ams.errors import FormatError
from ams.model.backend import open_backend
from ams.model.file import _checksum, encode_model
from ams.model.network import MAX_LAWS, MAX_NEIGHBOURS
from models import constant_members, random_refined


def decode(changes):
    """An ensemble of 2 inputs and 3 outputs with a law. A key names a tensor or a JSON path."""
    model = random_refined(np.random.default_rng(0), 2, [5], 3, ensemble=True, laws=1, neighbours=4)
    data = encode_model(model)
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    tensors, description = safetensors.numpy.load(data), json.loads(metadata["ams_model"])
    for key, value in changes.items():
        if isinstance(key, str):
            tensors[key] = value
        else:
            (description[key[0]] if key[1:] else description)[key[-1]] = value
    text = json.dumps(description)
    metadata |= {"ams_model": text, "ams_checksum": _checksum(text, tensors)}
    return binding.Model.decode(safetensors.numpy.save(tensors, metadata), "portable")


def floats(*shape):
    return np.zeros(shape, np.float32)


def test_the_unchanged_description_is_taken():
    assert decode({}).file


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"inputs": np.zeros((0, 6))}, "table of inputs"),
        ({"inputs": np.zeros((2, 7))}, "table of inputs"),
        ({"outputs": floats(3, 6)}, "no tensor outputs of F64"),
        ({"inputs": np.full((2, 6), 4.0)}, "a transform is unknown"),
        ({"outputs": np.full((3, 6), np.nan)}, "a transform is unknown"),
        ({"outputs": np.full((3, 6), 2.0)}, "input that does not exist"),
        ({"bounds": np.zeros((2, 2))}, "table of bounds"),
        ({"bounds": np.tile([1.0, 0], (3, 1))}, "leave it no value"),
        ({"laws": np.zeros((1, 5))}, "table of laws"),
        ({"laws": np.zeros((MAX_LAWS + 1, 6))}, "table of laws"),
        ({"laws": np.full((1, 6), np.inf)}, "not finite"),
        ({"counterexamples": np.full((1, 4), 2.0)}, "counterexamples"),
        ({"counterexamples": np.ones((1, 3))}, "counterexamples"),
        ({("ensemble", "neighbours"): -1}, "neighbours"),
        ({("ensemble", "neighbours"): MAX_NEIGHBOURS + 1}, "neighbours"),
        ({("ensemble", "radius"): 0.0}, "radius"),
        ({("ensemble", "radius"): np.nan}, "radius"),
        ({("ensemble", "stencil"): 0}, "stencil"),
        ({("ensemble", "stencil"): 33}, "stencil"),
        ({("ensemble", "layers"): []}, "1 to 64 layers"),
        ({("layers",): [["none", 0]] * 65}, "1 to 64 layers"),
        ({("layers",): [["none", 0]] * 3}, "no tensor layers.2.weight"),
        ({("layers",): [["none", 0]]}, "its outputs"),
        ({("ensemble",): None}, "a gate or an ensemble"),
        ({("tolerance",): None}, "need a tolerance"),
        ({("tolerance", "rtol"): [1, 1]}, "rtol has 2 values"),
        ({("schema", "outs"): []}, "output columns"),
        ({("schema", "ins"): [{"name": "x", "shape": [-1]}]}, "its shape"),
        ({"member.0.weight": floats(3, 5)}, "the one before"),
        ({"layers.0.bias": floats(6)}, "the one before"),
        ({"member.0.weight": floats(2, 2), "member.0.bias": floats(2)}, "its outputs"),
        ({("layers", 0): ["step", 0]}, "activation"),
        ({("layers", 0): None}, "activation"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(changes, problem):
    with pytest.raises(FormatError, match=problem):
        decode(changes)


@pytest.mark.parametrize(
    ("inputs", "outputs", "problem"),
    [
        (np.ones((4, 3)), np.ones((4, 1)), "too many columns"),
        (np.ones((4, 1)), np.ones((4, 1)), "too few columns"),
        (np.ones((4, 2)), np.ones((4, 2)), "too many columns"),
        (np.ones((4, 2)), np.ones((3, 1)), r"not \[rows\]"),
        (np.ones((4, 2, 1)), np.ones((4, 1)), r"not \[rows\]"),
        (np.ones((4, 2), int), np.ones((4, 1)), "not of floats"),
        (np.ones((4, 2)), np.ones((4, 1), ">f8"), "not of floats"),
    ],
)
def test_rows_to_remember_are_checked(inputs, outputs, problem):
    backend = open_backend(constant_members([0], [0], n_in=2, neighbours=4))
    with pytest.raises(ValueError, match=problem):
        backend.remember(inputs, outputs)
