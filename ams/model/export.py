"""Turns a user's torch MLP into a native model."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ams.arrays import Array
from ams.domain.schema import Schema
from ams.errors import FormatError, InputError
from ams.files import write_whole
from ams.model.file import encode_model
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Activation, Layer, Model, plain_columns

if TYPE_CHECKING:
    import torch


def export_mlp(sequential: "torch.nn.Sequential", path: str | os.PathLike[str]) -> None:
    """Write a network of `Linear` and activation layers as a model for `Executor(model=path)`.

    The network maps the input columns to the output columns and one more, the score: a row is
    accepted when its score is below the executor's threshold. It runs in float32.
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
        write_whole(Path(path), encode_model(model))
    except (FormatError, OSError) as error:
        raise InputError(f"export_mlp: {error}") from None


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
