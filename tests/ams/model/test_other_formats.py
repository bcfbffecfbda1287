"""A sound model file of another kind is named, and not called damaged."""

import gzip
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import ams
from support import Recorder

# onnx.save of a graph with one Relu.
ONNX = (
    b'\x08\r:7\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x03netZ\x11\n\x01x\x12\x0c\n\n\x08\x01\x12\x06\n'
    b"\x00\n\x02\x08\x01B\x02\x10\x1a"
)


def keras(path):
    with zipfile.ZipFile(path, "w") as store_writer:
        for name in ("config.json", "metadata.json", "model.weights.h5"):
            store_writer.writestr(name, "{}")


def npz(path):
    with path.open("wb") as file:
        np.savez(file, weight=np.eye(2))


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda path: path.write_bytes(ONNX), "an ONNX model"),
        (lambda path: path.write_bytes(b"\x08\x08\x12\x07pytorch" + ONNX[2:]), "an ONNX model"),
        (lambda path: path.write_bytes(pickle.dumps({"weight": [1.0]})), "a pickle"),
        (lambda path: path.write_bytes(gzip.compress(ONNX)), "a file compressed with gzip"),
        (lambda path: h5py.File(path, "w").close(), "an HDF5 file"),
        (keras, "a Keras model"),
        (npz, "a NumPy archive"),
    ],
)
def test_the_log_names_the_format_and_the_physics_answers(write, name, caplog):
    write(Path("model"))
    y = np.zeros(2)
    ams.Executor("d", model="model", threshold=1).execute(Recorder(abs), [-np.ones(2)], outs=[y])
    assert f"it is {name}" in caplog.text and "damaged" not in caplog.text
    assert y.tolist() == [1, 1]
