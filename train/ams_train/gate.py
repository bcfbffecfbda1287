"""Fits the error predictor and the novelty guard of a trained network."""

import numpy as np

from ams.arrays import Array
from ams.inference.reference import forward
from ams.model.network import Gate, Layer
from ams_train.soap import descend, random_layers

_QUANTILE = 0.9
# Widths and steps. Where the network fits nearly every row there is little for a critic to learn.
_SMALL_CRITIC, _LARGE_CRITIC = ((16, 16), 500), ((32, 16), 1500)
_CRITIC_RATE = 0.01
_ERROR_RANGE = (0.03, 10.0)  # in tolerances; outside it the decision is plain anyway
_EIGENVALUE_FLOOR = 1e-8  # of the largest; below it, float32 rounding would count as novelty
_LEVERAGE_QUANTILE = 0.98  # of the training rows has a leverage of 1 or less
_GAIN = 0.5


def fit_gate(hidden: Array, errors: Array, limit: float, random: np.random.Generator) -> Gate:
    """`hidden` is the last hidden layer on the training rows, and `errors` are in tolerances."""
    whitening = _whitening(hidden[np.isfinite(errors)])
    targets = np.log(np.clip(errors, *_ERROR_RANGE))
    widths, steps = _LARGE_CRITIC if np.mean(errors > 1) > 0.02 else _SMALL_CRITIC
    critic = random_layers([hidden.shape[1], *widths, 1], random)
    critic[-1].bias[:] = np.quantile(targets, _QUANTILE)
    table = np.column_stack([hidden, targets]).astype(np.float32)
    critic = descend(critic, table, steps, _CRITIC_RATE, random, quantile=_QUANTILE)
    return Gate(tuple(critic), whitening, limit, _GAIN)


def _whitening(hidden: Array) -> Layer:
    mean = hidden.mean(axis=0, dtype=np.float64)
    centred = hidden - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / len(hidden))
    floor = _EIGENVALUE_FLOOR * (variances[-1] + mean @ mean)
    weight = (axes / np.sqrt(np.abs(variances) + floor)).T

    def scaled(factor: float) -> Layer:
        return Layer(
            (factor * weight).astype(np.float32), (-factor * weight @ mean).astype(np.float32)
        )

    leverage = np.square(forward([scaled(1)], hidden)).sum(axis=1)
    return scaled(1 / np.sqrt(max(1.0, float(np.quantile(leverage, _LEVERAGE_QUANTILE)))))
