"""The back end for a user's own torch model, which returns `(prediction, uncertainty)`."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ams import arrays
from ams.arrays import Values
from ams.data.rows import Reason
from ams.data.schema import Schema
from ams.errors import InputError
from ams.floats import quiet_floats
from ams.tensors.modules import CPU, Network
from ams.tensors.rows import deal, join, judge, widest

log = logging.getLogger(__name__)

# The rows of one pass, which bound the memory of the model's hidden layers.
_HOST_ROWS, _DEVICE_ROWS = 8192, 1 << 18
# TorchScript profiles a first run, compiles in the second, and again for a second shape.
_WARM_UP_ROWS = (64, 64, 64, 33, 33, 33)
_PLAIN_FLOATS = (torch.float32, torch.float64)


def _threads() -> int:
    text = os.environ.get("AMS_TORCH_THREADS", "").strip() or "1"
    if not (text.isdecimal() and 1 <= int(text) <= 4096):
        raise InputError(f"AMS_TORCH_THREADS must be a number from 1 to 4096, but is {text!r}")
    return int(text)


class OwnBackend:
    """A `Backend` for arrays and for device tensors, once `warm_up` has succeeded."""

    def __init__(self, network: Network, domain: str) -> None:
        self._network, self._domain, self._threads = network, domain, _threads()
        self._n_out = 0
        self._warned = False

    def warm_up(self, inputs: Sequence[Values], schema: Schema) -> bool:
        """Try the model on some of a call's rows. If it raises, the log says why.

        An `InputError` means that it ran, or says what it takes, and does not fit these fields.
        """
        if self._network.columns not in (None, schema.n_inputs):
            raise InputError(
                f"it takes {self._network.columns} columns, but the inputs have {schema.n_inputs}"
            )
        self._n_out, errors = schema.n_outputs, []
        with self._running():
            sample = _sample(inputs, schema.n_inputs)
            for network in self._candidates(sample, inputs):
                try:
                    for rows in _WARM_UP_ROWS:
                        self._forward(network, sample[: min(rows, network.most_rows)].clone())
                except InputError:
                    raise
                except Exception as error:
                    errors.append(error)
                else:
                    self._network = replace(network, moved=None)
                    return True
        log.error(
            "%s: the model fails on rows of %d columns, so the physics answers: %s",
            *(self._domain, schema.n_inputs, errors[0]),
        )
        return False

    def predict(
        self,
        inputs: list[Values],
        outputs: list[Values],
        threshold: float,
        verdicts: Values,
        scores: Values,
        /,
    ) -> int:
        network = self._network
        xp: Any = np if isinstance(verdicts, np.ndarray) else torch
        step = min(network.most_rows, _HOST_ROWS if network.device == CPU else _DEVICE_ROWS)
        largest = torch.finfo(network.dtype or torch.float32).max
        with self._running():
            for start in range(0, len(verdicts), step):
                rows = slice(start, start + step)
                fields = [field[rows] for field in inputs]
                x = arrays.join(fields) if xp is np else join(fields, widest(verdicts.device))
                finite = (xp.abs(x) < largest).all(1)
                try:
                    values, found = self._forward(network, x)
                except Exception as error:
                    self._warn(error)
                    verdicts[rows], scores[rows] = Reason.UNCERTAIN.value, np.inf
                    continue
                finite &= deal(xp, values, [field[rows] for field in outputs])
                verdicts[rows], scores[rows] = judge(xp, finite, found, threshold), found
        return int(xp.count_nonzero(verdicts))

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The application's own use of torch keeps its threads and its traps."""
        theirs = torch.get_num_threads()
        if theirs != self._threads:
            torch.set_num_threads(self._threads)
        try:
            with quiet_floats(), torch.no_grad():
                yield
        finally:
            if theirs != self._threads:
                torch.set_num_threads(theirs)

    def _candidates(self, sample: torch.Tensor, inputs: Sequence[Values]) -> Iterator[Network]:
        """What a model leaves open is taken from the fields, or else found by trial."""
        networks = [self._network]
        if self._network.moved and sample.device not in (CPU, self._network.device):
            try:
                networks.insert(0, self._network.moved(sample.device))
            except Exception as error:
                log.warning("%s: the model stays off %s: %s", self._domain, sample.device, error)
        single = all(arrays.dtype_name(field) == "float32" for field in inputs)
        dtypes = _PLAIN_FLOATS if single else _PLAIN_FLOATS[::-1]
        for network in networks:
            for device in [network.device] if network.device else {sample.device: 0, CPU: 0}:
                for dtype in [network.dtype] if network.dtype else []:
                    yield replace(network, device=device, dtype=dtype)
                for dtype in dtypes:
                    if dtype != network.dtype:
                        yield replace(network, device=device, dtype=dtype)

    def _forward(self, network: Network, x: Values) -> tuple[Values, Values]:
        """Predictions as `[N, k]` and the largest uncertainty of each row, where `x` is.

        For arrays NumPy does the small steps, each of which takes torch several microseconds.
        """
        rows, host = len(x), isinstance(x, np.ndarray)
        fed = max(rows, network.least_rows)
        if host:
            dtype = np.float32 if network.dtype == torch.float32 else np.float64
            tensor = torch.from_numpy(np.ascontiguousarray(x, dtype))
        else:
            tensor = x
        if rows < fed:
            tensor = torch.cat([tensor, tensor[-1:].expand(fed - rows, -1)])
        if tensor.dtype != network.dtype or tensor.device != network.device:
            tensor = tensor.to(network.device, network.dtype)
        match result := network.forward(tensor):
            case (torch.Tensor() as values, torch.Tensor() as uncertainties):
                device = None if host else x.device
                predicted = _matrix("prediction", values, fed, device)[:rows]
                found = _matrix("uncertainty", uncertainties, fed, device)[:rows]
            case _:
                raise InputError(
                    "it must return two tensors, (prediction, uncertainty), but returned "
                    f"{type(result).__name__}"
                )
        if predicted.shape[1] != self._n_out:
            raise InputError(
                f"it predicts {predicted.shape[1]} columns, but the outputs have {self._n_out}"
            )
        if found.shape[1] == 1:
            return predicted, found[:, 0]
        return predicted, found.max(1) if host else found.amax(1)

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            log.error(
                "%s: the physics answers rows on which the model fails: %s", self._domain, error
            )


def _matrix(name: str, result: torch.Tensor, rows: int, device: torch.device | None) -> Values:
    """A result as `[rows, k]` floats on the device, or without one as an array."""
    if result.dtype not in _PLAIN_FLOATS:
        result = result.to(torch.float32 if result.is_floating_point() else widest(result.device))
    values = result.to(device) if device else result.numpy(force=True)
    shape = tuple(values.shape)
    # For one row, a model that squeezes its results drops that axis too.
    if 0 in shape or (rows > 1 and shape[:1] != (rows,)):
        raise InputError(f"its {name} has shape {shape} for {rows} rows")
    return values.reshape(rows, -1)


def _sample(inputs: Sequence[Values], columns: int) -> torch.Tensor:
    """Finite rows to warm up on: the call's first, repeated if they are too few."""
    rows = max(_WARM_UP_ROWS)
    fields = [field[:rows] for field in inputs]
    if isinstance(fields[0], np.ndarray):
        x = torch.from_numpy(arrays.join(fields))
    else:
        x = join(fields, widest(fields[0].device))
    x = x[x.isfinite().all(1)]
    return x.repeat(rows, 1)[:rows] if len(x) else x.new_ones(rows, columns)
