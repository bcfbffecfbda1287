"""Random native models of every kind, and every back end that runs them."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.backend import open_backend
from ams.model.network import (
    INPUT_COLUMN,
    OUTPUT_COLUMN,
    Activation,
    Constraints,
    Ensemble,
    Gate,
    Layer,
    Model,
    Transform,
    plain_columns,
)
from ams.tensors.torch_backend import TorchBackend

TWINS = ["torch on cpu", *["torch on cuda"] * torch.cuda.is_available()]
# Around the vectors (4, 8, 16) and the tiles (8, 16, 64) of the instruction sets.
ROW_COUNTS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 48, 49, 63, 64, 65, 129, 200]


class OnDevice:
    """The torch twin, behind copies to and from its device."""

    def __init__(self, model, device):
        self.device, self.torch_backend = device, TorchBackend(model, torch.device(device))

    def predict(self, inputs, outputs, threshold, verdicts, scores):
        def there(arrays):
            return [torch.tensor(array.copy(), device=self.device) for array in arrays]

        written = [*outputs, verdicts, scores]
        tensors = there(written)
        misses = self.torch_backend.predict(there(inputs), tensors[:-2], threshold, *tensors[-2:])
        for array, tensor in zip(written, tensors, strict=True):
            array[...] = tensor.cpu().numpy()
        return misses


def opener(name, monkeypatch):
    """The function that opens a model in one of `KERNELS` or `TWINS`."""
    if name in TWINS:
        return lambda model: OnDevice(model, name.removeprefix("torch on "))
    monkeypatch.setenv("AMS_KERNEL", name)
    return open_backend


def predict(backend, inputs, outputs, threshold):
    verdicts, scores = np.empty(len(inputs[0]), np.uint8), np.empty(len(inputs[0]), np.float32)
    misses = backend.predict(inputs, outputs, threshold, verdicts, scores)
    assert misses == np.count_nonzero(verdicts)
    return verdicts, scores


def answer(backend, inputs, n_out, threshold=np.inf):
    """The outputs, verdicts and scores for a matrix of inputs."""
    outputs = np.zeros((len(inputs), n_out))
    return outputs, *predict(backend, [inputs], [outputs], threshold)


def random_layers(rng, widths):
    layers = [
        Layer(
            rng.normal(0, a**-0.5, (b, a)).astype(np.float32),
            rng.normal(0, 0.3, b).astype(np.float32),
            Activation(rng.integers(len(Activation))),
            float(np.float32(rng.uniform(0.5, 1.5))),
        )
        for a, b in itertools.pairwise(widths)
    ]
    return (*layers[:-1], replace(layers[-1], activation=Activation.NONE))


def random_model(rng, n_in, hidden, n_out, gated):
    """For inputs from 0.2 to 3, of which a few are novel."""
    inputs, outputs = plain_columns(INPUT_COLUMN, n_in), plain_columns(OUTPUT_COLUMN, n_out)
    for table in (inputs, outputs):
        table["transform"] = rng.integers(len(Transform), size=len(table))
        table["unit"], table["scale"] = rng.uniform(0.5, 2, (2, len(table)))
        table["shift"] = rng.normal(size=len(table))
    outputs["scale"] /= 4
    outputs["base"] = rng.integers(-1, n_in, n_out)
    inputs["low"][0], inputs["high"][-1] = 0.3, 2.9
    last, gate = [n_in, *hidden][-1], None
    if gated:
        error_estimator = random_layers(rng, [last, *hidden[:2], 1])
        gate = Gate(error_estimator, random_layers(rng, [last, 3])[0], 4.0, 0.5)
    layers = random_layers(rng, [n_in, *hidden, n_out + (not gated)])
    return Model(Schema.of_columns(n_in, n_out), inputs, outputs, layers, gate)


def random_refined(rng, n_in, hidden, n_out, *, ensemble, laws=None, neighbours=0, stencil=1):
    """With an ensemble or else a gate. Unless `laws` is None, with bounds and so many laws."""
    model = random_model(rng, n_in, hidden, n_out, gated=True)
    tolerance = Tolerance.of(*rng.uniform(0.2, 0.6, (2, n_out)), 0.01)
    model = replace(model, tolerance=tolerance)
    if ensemble:  # the second member differs in its depth and its width
        second = random_layers(rng, [n_in, *(width + 7 for width in hidden[1:]), n_out])
        model = replace(model, gate=None, ensemble=Ensemble(second, neighbours, 0.7, stencil))
    if laws is None:
        return model
    # The outputs that only one law has are unbounded, so that all the laws can be met.
    matrix = rng.normal(size=(laws, n_out + n_in + 1))
    matrix *= rng.random(matrix.shape) < 0.7
    matrix[:, :laws] = np.eye(laws)
    bounds = np.where(rng.random((n_out, 2)) < 0.5, [0.0, 2.0], [-np.inf, np.inf])
    bounds[:laws] = -np.inf, np.inf
    return replace(model, constraints=Constraints(bounds, matrix))


def constant_members(first, second, rtol=0.0, atol=1.0, n_in=1, **ensemble):
    """An ensemble whose members answer `first` and `second` to every row."""
    n_out = len(first)
    schema = Schema.of_columns(n_in, n_out)
    one, other = (
        (Layer(np.zeros((n_out, n_in), np.float32), np.array(bias, np.float32)),)
        for bias in (first, second)
    )
    columns = plain_columns(INPUT_COLUMN, n_in), plain_columns(OUTPUT_COLUMN, n_out)
    tolerance = Tolerance.of(rtol, atol, 0.01).by_column(schema)
    return Model(schema, *columns, one, None, 0.0, tolerance, ensemble=Ensemble(other, **ensemble))
