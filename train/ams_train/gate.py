"""Fits the gate of a trained network: its error estimator and its novelty guard."""

import numpy as np

from ams.arrays import Array
from ams.model.network import Gate, Layer
from ams.model.reference import forward
from ams_train.soap import optimize, random_layers

_QUANTILE = 0.9
# The estimator's hidden widths and steps. The small one does where nearly every row fits.
_SMALL_ESTIMATOR, _LARGE_ESTIMATOR = ((16, 16), 500), ((32, 16), 1500)
_ESTIMATOR_RATE = 0.01
_ERROR_RANGE = (0.03, 10.0)  # in tolerances; outside it the decision is plain anyway
_EIGENVALUE_FLOOR = 1e-8  # of the largest; below it, float32 rounding would count as novelty
_LEVERAGE_QUANTILE = 0.98  # this quantile of the training rows' leverage is scaled to 1
_GAIN = 0.5


def fit_gate(hidden: Array, errors: Array, limit: float, random: np.random.Generator) -> Gate:
    """Fit a quantile regression of the log error, and the whitening that gives the leverage.

    `hidden` is the last hidden layer on the training rows, `errors` are in tolerances, and `limit`
    is the largest leverage that the guard accepts.
    """
    whitening = _whitening(hidden[np.isfinite(errors)])
    targets = np.log(np.clip(errors, *_ERROR_RANGE))
    widths, steps = _LARGE_ESTIMATOR if np.mean(errors > 1) > 0.02 else _SMALL_ESTIMATOR
    estimator = random_layers([hidden.shape[1], *widths, 1], random)
    estimator[-1].bias[:] = np.quantile(targets, _QUANTILE)
    table = np.column_stack([hidden, targets]).astype(np.float32)
    estimator = optimize(estimator, table, steps, _ESTIMATOR_RATE, random, quantile=_QUANTILE)
    return Gate(tuple(estimator), whitening, limit, _GAIN)


def _whitening(hidden: Array) -> Layer:
    """A linear layer whose output's squared norm is a scaled Mahalanobis distance."""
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
