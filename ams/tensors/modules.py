"""A user's torch model, from a file or alive, and what it says of its input."""

import io
import itertools
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch.export import ExportedProgram

from ams.errors import FormatError

CPU = torch.device("cpu")
_EXPORT_MARKS = {"archive_format", "serialized_exported_program.json"}
_UNBOUNDED = 1 << 31


@dataclass(frozen=True)
class Network:
    """`dtype`, `device` and `columns` are None where the model does not tell."""

    forward: Callable[[torch.Tensor], Any]
    dtype: torch.dtype | None
    device: torch.device | None
    columns: int | None = None
    least_rows: int = 1
    most_rows: int = _UNBOUNDED
    moved: "Callable[[torch.device], Network] | None" = None  # only for what AMS has loaded


def adopt_network(model: "torch.nn.Module | ExportedProgram") -> Network:
    """A model that the user holds. It stays where it is, and is put in evaluation mode."""
    if isinstance(model, ExportedProgram):
        return _of_program(model)
    with suppress(NotImplementedError):  # torch.export has fixed the mode
        model.eval()
    tensors = list(itertools.chain(model.parameters(), model.buffers()))
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
    return Network(model, dtype, tensors[0].device if tensors else None)


def load_network(path: Path) -> Network:
    """Load TorchScript or a `torch.export` file. Either can run code: the path must be trusted."""
    try:
        return _load(path.read_bytes(), None)
    except Exception as error:  # torch's loaders raise nearly every kind
        raise FormatError(f"cannot load the model {path}: {error}") from None


def _load(data: bytes, device: torch.device | None) -> Network:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
        if damaged := archive.testzip():  # torch would load the weights without a check
            raise FormatError(f"it is damaged: the checksum of {damaged} does not match")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that TorchScript is deprecated is no news to its users
        if names & _EXPORT_MARKS:
            program = torch.export.load(io.BytesIO(data))
            if device:
                from torch.export.passes import move_to_device_pass

                program = move_to_device_pass(program, device)
            network = _of_program(program)
        elif "constants.pkl" in names:
            where = device or (None if torch.cuda.is_available() else CPU)
            network = adopt_network(torch.jit.load(io.BytesIO(data), where))  # type: ignore[no-untyped-call]
        elif "model.weights.h5" in names:
            raise FormatError("it is a Keras model, and neither TorchScript nor torch.export's")
        elif names and all(name.endswith(".npy") for name in names):
            raise FormatError("it is a NumPy archive, and neither TorchScript nor torch.export's")
        else:
            raise FormatError(
                "it is neither TorchScript nor a torch.export file; load what torch.save wrote "
                "yourself, and pass the module"
            )
    return replace(network, moved=lambda device: _load(data, device))


def _of_program(program: ExportedProgram) -> Network:
    """An exported program takes only the numbers of rows that it was exported for."""
    wanted = program.graph_signature.user_inputs
    inputs = [node.meta.get("val") for node in program.graph.nodes if node.name in wanted]
    if not (len(wanted) == 1 and isinstance(inputs[0], torch.Tensor) and inputs[0].ndim == 2):
        raise FormatError("it must take one tensor of [rows, columns]")
    example = inputs[0]
    rows: Any
    rows, columns = example.shape
    least = most = rows
    if not isinstance(rows, int):
        bounds = program.range_constraints[rows.node.expr]
        least, most = max(1, int(bounds.lower)), int(min(bounds.upper, _UNBOUNDED))
    known = columns if isinstance(columns, int) else None
    return Network(program.module(), example.dtype, example.device, known, least, most)
