"""Turns a user's torch MLP into a native model."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ams.arrays import Array
from ams.data.schema import Schema
from ams.errors import FormatError, InputError
from ams.files import atomic_write
from ams.floats import quiet_floats
from ams.model.backend import evaluate
from ams.model.file import decode_model, encode_model
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Activation, Layer, Model, plain_columns

if TYPE_CHECKING:
    import torch

# The check takes normal samples. Each batch scales its rows from 1 to one of these magnitudes.
_MAGNITUDES, _SAMPLE_ROWS = (1.0, 1e-4, 1e2, 1e6), 128
# A difference is rounding if it is no larger than this relative change of the weights would make.
# That is a thousand times float32's own rounding.
_WEIGHT_CHANGE = 1e-4
_ACTIVATION_ERROR = 1e-6  # absolute, of the kernel's activations


def export_mlp(sequential: "torch.nn.Sequential", path: str | os.PathLike[str]) -> None:
    """Write a network of `Linear` and activation layers as a model for `Executor(model=path)`.

    The network maps the input columns to the output columns and one more, the score: a row is
    accepted when its score is below the executor's threshold. It runs in float32.
    Nothing is written unless the file gives the module's answers on sample rows.

    Args:
        sequential: The network.
        path: The file to write.
    """
    layers = _layers(sequential)
    n_in, n_out = layers[0].weight.shape[1], layers[-1].bias.size - 1
    if n_out < 1:
        raise InputError(
            "export_mlp: the last layer must give the outputs and then a score, so at least "
            "2 values, but it gives 1"
        )
    inputs, outputs = plain_columns(INPUT_COLUMN, n_in), plain_columns(OUTPUT_COLUMN, n_out)
    try:
        model = Model(Schema.of_columns(n_in, n_out), inputs, outputs, tuple(layers))
        data = encode_model(model)
        _check(sequential, decode_model(data))
        atomic_write(Path(path), data)
    except (FormatError, OSError) as error:
        raise InputError(f"export_mlp: {error}") from None


def _check(module: "torch.nn.Module", model: Model) -> None:
    """Refuse a module that does more than its layers show, in a `forward` or a hook of its own."""
    random = np.random.default_rng(0)
    for magnitude in _MAGNITUDES:
        scales = np.geomspace(1, magnitude, _SAMPLE_ROWS)[:, None]
        rows = (random.normal(size=(_SAMPLE_ROWS, model.schema.n_inputs)) * scales).astype("f4")
        wanted, found = _run_module(module, rows), _run_model(model, rows)
        if wanted.shape != found.shape:
            raise InputError(
                f"export_mlp: for {len(rows)} rows the module gives the shape {wanted.shape}, "
                f"but its layers give {found.shape}"
            )
        with quiet_floats():
            change = np.abs(_run_model(_perturbed(model, random), rows) - found)
            allowed = np.max(change, axis=0, where=np.isfinite(change), initial=0)
            if model.layers[-1].activation is not Activation.NONE:
                allowed += _ACTIVATION_ERROR
            close = np.abs(found - wanted) <= allowed + _WEIGHT_CHANGE * np.abs(found)
        differs = ~close & (np.isfinite(found) | np.isfinite(wanted))
        if differs.any():
            row, column = np.argwhere(differs)[0]
            raise InputError(
                f"export_mlp: on a sample row, column {column} is {wanted[row, column]:.6g} in the "
                f"module but {found[row, column]:.6g} in the file. A `forward` or a hook of its "
                "own, such as a skip connection, cannot be exported; pass the module as `model=`"
            )


def _perturbed(model: Model, random: "np.random.Generator") -> Model:
    def changed(values: Array) -> Array:
        return (values * random.normal(1, _WEIGHT_CHANGE, values.shape)).astype(np.float32)

    layers = (replace(x, weight=changed(x.weight), bias=changed(x.bias)) for x in model.layers)
    return replace(model, layers=tuple(layers))


def _run_model(model: Model, rows: Array) -> Array:
    result = evaluate(model, rows)
    return np.column_stack([result.predictions, result.scores])


def _run_module(module: "torch.nn.Module", rows: Array) -> Array:
    """The module's answers in evaluation mode, in at least float32. It is left as it was."""
    import torch

    from ams.tensors.precision import full_float32

    weights = {name: x.float() if x.itemsize < 4 else x for name, x in module.named_parameters()}
    modes = [(part, part.training) for part in module.modules()]
    first = next(iter(weights.values()))
    try:
        with torch.no_grad(), full_float32(), torch.autocast(first.device.type, enabled=False):
            x = torch.tensor(rows, dtype=first.dtype, device=first.device)
            result: Array = torch.func.functional_call(module.eval(), weights, (x,)).cpu().numpy()
            return result
    except Exception as error:  # the user's own code may raise anything
        raise InputError(f"export_mlp: the module fails on sample rows: {error}") from None
    finally:
        for part, training in modes:
            part.training = training


def _layers(sequential: "torch.nn.Module") -> list[Layer]:
    from torch import nn

    layers: list[Layer] = []
    modules = list(_flatten(sequential))
    linears = [module for module in modules if isinstance(module, nn.Linear)]
    for module in modules:
        if type(module) is nn.Linear:
            weight = _array(module.weight)
            bias = np.zeros(len(weight), np.float32) if module.bias is None else _array(module.bias)
            layers.append(Layer(weight, bias))
            continue
        activation, parameter = _activation(module)
        if linears and (not layers or layers[-1].activation is not Activation.NONE):
            width = layers[-1].bias.size if layers else linears[0].in_features
            layers.append(Layer(np.eye(width, dtype=np.float32), np.zeros(width, np.float32)))
        if layers:
            layers[-1] = replace(layers[-1], activation=activation, parameter=parameter)
    if not layers:
        raise InputError("export_mlp: the network has no Linear layer")
    return layers


def _flatten(module: "torch.nn.Module") -> Iterator["torch.nn.Module"]:
    from torch import nn

    if isinstance(module, nn.Sequential):
        for child in module:
            yield from _flatten(child)
    elif not isinstance(module, nn.Identity | nn.Dropout):
        yield module


def _activation(module: "torch.nn.Module") -> tuple[Activation, float]:
    from torch import nn

    match module:
        case nn.ReLU():
            return Activation.LEAKY_RELU, 0.0
        case nn.LeakyReLU():
            return Activation.LEAKY_RELU, module.negative_slope
        case nn.SiLU():
            return Activation.SILU, 0.0
        case nn.Tanh():
            return Activation.TANH, 0.0
        case nn.Sigmoid():
            return Activation.SIGMOID, 0.0
        case nn.GELU():
            return Activation.GELU_TANH if module.approximate == "tanh" else Activation.GELU, 0.0
        case nn.Softplus() if module.threshold >= 15:  # beyond that, the cut is below rounding
            return Activation.SOFTPLUS, float(module.beta)
        case nn.ELU():
            return Activation.ELU, module.alpha
    raise InputError(
        f"export_mlp: cannot export {type(module).__name__}; it takes a Sequential of Linear, "
        "ReLU, LeakyReLU, SiLU, Tanh, Sigmoid, GELU, Softplus, ELU, Dropout and Identity"
    )


def _array(tensor: "torch.Tensor") -> Array:
    return tensor.detach().cpu().float().numpy().copy()
