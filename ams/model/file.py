"""The model file: safetensors, so data and never code."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from ams.arrays import Array
from ams.data.schema import Schema
from ams.data.tolerance import tolerance_from_json
from ams.errors import FormatError
from ams.file_formats import foreign_model
from ams.model.card import Card
from ams.model.network import (
    INPUT_COLUMN,
    OUTPUT_COLUMN,
    Activation,
    Constraints,
    Ensemble,
    Gate,
    Layer,
    Model,
)

_Loaded = TypeVar("_Loaded")

FORMAT_VERSION = 2
_CARD_READERS = {"1": Card.from_format_1, "2": Card.from_json}  # by format
MAX_MODEL_BYTES = 1 << 28
_SIGNS_OF_DAMAGE = (
    safetensors.SafetensorError,
    LookupError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


def encode_model(model: Model) -> bytes:
    """The bytes of the model's file."""
    tensors = {"inputs": _matrix(model.inputs), "outputs": _matrix(model.outputs)}

    def chain(name: str, layers: Iterable[Layer]) -> list[tuple[str, float]]:
        described = []
        for index, layer in enumerate(layers):
            tensors[f"{name}.{index}.weight"] = np.ascontiguousarray(layer.weight)
            tensors[f"{name}.{index}.bias"] = np.ascontiguousarray(layer.bias)
            described.append((layer.activation.name.lower(), layer.parameter))
        return described

    gate = model.gate and {
        "critic": chain("critic", model.gate.error_estimator),
        "whitening": chain("whitening", [model.gate.whitening]),
        "limit": model.gate.limit,
        "gain": model.gate.gain,
    }
    ensemble = model.ensemble and {
        "layers": chain("member", model.ensemble.layers),
        "neighbours": model.ensemble.neighbours,
        "radius": model.ensemble.radius,
        "stencil": model.ensemble.stencil,
    }
    if model.constraints:
        tensors["bounds"] = np.ascontiguousarray(model.constraints.bounds, "<f8")
        tensors["laws"] = np.ascontiguousarray(model.constraints.laws, "<f8")
    if model.counterexamples is not None:
        tensors["counterexamples"] = np.ascontiguousarray(model.counterexamples, "<f8")
    description = json.dumps(
        {
            "schema": asdict(model.schema),
            "layers": chain("layers", model.layers),
            "gate": gate,
            "ensemble": ensemble,
            "threshold": model.threshold,
            "tolerance": model.tolerance and asdict(model.tolerance),
            "card": asdict(model.card),
        }
    )
    metadata = {
        "ams_format": str(FORMAT_VERSION),
        "ams_model": description,
        "ams_checksum": _checksum(description, tensors),
    }
    data: bytes = safetensors.numpy.save(tensors, metadata)
    if len(data) > MAX_MODEL_BYTES:
        raise FormatError(
            f"the model has {len(data):,} bytes, which is larger than the limit of "
            f"{MAX_MODEL_BYTES >> 20} MiB; use a smaller network"
        )
    return data


def decode_model(data: bytes) -> Model:
    """Read and check the bytes of a model's file."""
    try:
        tensors = safetensors.numpy.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = header.get("__metadata__") or {}
        if "ams_format" not in metadata:
            raise FormatError("it holds tensors but no AMS model; make one with ams.export_mlp")
        if metadata["ams_format"] not in _CARD_READERS:
            raise FormatError(
                f"it has model format {metadata['ams_format']!r}, and this version of AMS reads "
                f"formats 1 to {FORMAT_VERSION}"
            )
        if metadata["ams_checksum"] != _checksum(metadata["ams_model"], tensors):
            raise FormatError("its checksum does not match, so the file is damaged")
        description = json.loads(metadata["ams_model"])
        card = _CARD_READERS[metadata["ams_format"]](dict(description["card"]))
        return _assemble(description, tensors, card)
    except _SIGNS_OF_DAMAGE as error:
        raise FormatError(f"it is damaged or not a native model file ({error})") from None


def read_model(path: Path) -> Model:
    """Load a model's file; the error names the file."""
    return load_file(path, decode_model)


def load_file(path: Path, decode: Callable[[bytes], _Loaded]) -> _Loaded:
    """The same with another reader of the file's bytes, such as the core's."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise FormatError(f"it is larger than the limit of {MAX_MODEL_BYTES >> 20} MiB")
        return decode(path.read_bytes())
    except (OSError, FormatError) as error:
        raise FormatError(f"cannot load the model {path}: {foreign_model(path) or error}") from None


def _assemble(description: Any, tensors: dict[str, Array], card: Card) -> Model:
    def chain(name: str, described: Any) -> tuple[Layer, ...]:
        return tuple(
            Layer(
                tensors[f"{name}.{index}.weight"],
                tensors[f"{name}.{index}.bias"],
                Activation[str(activation).upper()],
                float(parameter),
            )
            for index, (activation, parameter) in enumerate(described)
        )

    schema = Schema.from_json(description["schema"])
    gate, threshold = description["gate"], description["threshold"]
    if gate is not None:
        (whitening,) = chain("whitening", gate["whitening"])
        error_estimator = chain("critic", gate["critic"])
        gate = Gate(error_estimator, whitening, float(gate["limit"]), float(gate["gain"]))
    if ensemble := description.get("ensemble"):
        layers = chain("member", ensemble["layers"])
        neighbours, stencil = int(ensemble["neighbours"]), int(ensemble.get("stencil", 1))
        ensemble = Ensemble(layers, neighbours, float(ensemble["radius"]), stencil)
    constraints = None
    if tensors.keys() & {"bounds", "laws"}:
        constraints = Constraints(tensors["bounds"].astype("<f8"), tensors["laws"].astype("<f8"))
    return Model(
        schema=schema,
        inputs=tensors["inputs"].astype("<f8").view(INPUT_COLUMN).ravel(),
        outputs=tensors["outputs"].astype("<f8").view(OUTPUT_COLUMN).ravel(),
        layers=chain("layers", description["layers"]),
        gate=gate,
        threshold=None if threshold is None else float(threshold),
        tolerance=tolerance_from_json(description["tolerance"], schema),
        card=card,
        ensemble=ensemble,
        constraints=constraints,
        counterexamples=tensors.get("counterexamples"),
    )


def _matrix(table: Array) -> Array:
    return np.ascontiguousarray(table).view("<f8").reshape(len(table), -1)


def _checksum(description: str, tensors: dict[str, Array]) -> str:
    crc = zlib.crc32(description.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].tobytes(), crc)
    return f"{crc:08x}"
